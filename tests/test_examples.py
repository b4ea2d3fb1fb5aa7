"""The examples on real weights. Their texts are those of plain greedy decoding on the newest release."""

import runpy

import pytest
import tiny
from driving import ROOT


def printed(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


@pytest.mark.skipif(tiny.released(before="4.34"), reason="this release has no chat templates")
def test_chat(capsys):
    assert printed("chat.py", capsys) == [
        "> What is the capital of France?",
        "The capital of France is Paris.",
        "> And of Italy?",
        "The capital of Italy is Rome.",
    ]


def test_translation(capsys):
    assert printed("translation.py", capsys) == ["Die Fähre verlässt den Hafen morgens."]


def test_speculative_decoding(capsys):
    assert printed("speculative.py", capsys) == ["The ferry left the harbour at about 11.30am.", "", "The ferry was"]
