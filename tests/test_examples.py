"""The examples on real weights. Every release prints the same. Without hooks, that is plain greedy decoding's text."""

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


needs_hooks = pytest.mark.skipif(tiny.released(before="4.36"), reason="hooks are for 4.36 and later")


@needs_hooks
def test_steering(capsys):
    assert printed("steering.py", capsys) == ["plain: hospital, and I", "steered: reception of the reception"]


@needs_hooks
def test_pruning(capsys):
    assert printed("pruning.py", capsys) == ["17 of 17 keys: loss 2.81", "8 of 17 keys: loss 3.01"]
