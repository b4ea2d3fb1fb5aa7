"""The matrix in someone else's project, on real releases."""

import json
import subprocess
import sys

import pytest

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "ferry"
version = "1.0"
dependencies = ["transformers>=4.57.6,<5", "torch"]
"""
LIBRARY = """
def prompt_length(tokenizer, messages):
    return len(tokenizer.apply_chat_template(messages))
"""
TESTS = """
import ferry, torch

def test_length(tiny_tokenizer, same_everywhere):
    assert same_everywhere(ferry.prompt_length(tiny_tokenizer, [{"role": "user", "content": "hi"}])) > 0

def test_logits(tiny_model, same_everywhere):
    same_everywhere(tiny_model("llama")(torch.tensor([[5, 6, 7]])).logits)
"""


@pytest.fixture
def matrix(tmp_path):
    for name, text in (("pyproject.toml", PYPROJECT), ("ferry.py", LIBRARY), ("test_ferry.py", TESTS)):
        (tmp_path / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, "-m", "compat", "matrix", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_init_list_run_and_a_drift(matrix, tmp_path):
    assert matrix("init").returncode == 0
    first, latest = json.loads(matrix("list", "--json").stdout)
    assert (first["transformers"], latest["optional"]) == ("4.57.6", True)

    done = matrix("run")
    report = json.loads((tmp_path / ".nox" / "matrix" / "results.json").read_text())
    assert [cell["status"] for cell in report["cells"]] == ["passed", "drifted"], done.stdout
    assert (done.returncode, report["supported"]) == (0, "==4.57.6")
    assert report["cells"][1]["note"] == "beyond a declared range of transformers"
    assert [(drift["test"], drift["difference"]) for drift in report["drifts"]] == [
        ("test_ferry.py::test_length", "9 became 2")
    ]
    assert "chat-template-dict" in done.stdout


def test_bisect_lands_on_the_rename(matrix):
    check = "import inspect, transformers; forward = transformers.GPT2LMHeadModel.forward; "
    check += "assert 'past_key_values' in inspect.signature(forward).parameters"
    done = matrix("bisect", "--good", "5.22", "--bad", "5.25", "--", "python", "-c", check)
    assert done.stdout.startswith("First bad release: 5.24.0\n"), done.stderr
    assert "cache-keyword" in done.stdout
