"""`compat run`."""

from driving import python

SCRIPT = """
import sys, neighbour
from transformers.modeling_gpt2 import GPT2Model
print(__name__, sys.argv[1:], GPT2Model.__name__)
sys.exit(int(sys.argv[1]) if sys.argv[1].isdigit() else 1 / 0)
"""


def test_a_script_and_a_module_run_as_under_python(tmp_path, monkeypatch):
    (tmp_path / "old script.py").write_text(SCRIPT)
    (tmp_path / "old_module.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    done = python("-m", "compat", "run", tmp_path / "old script.py", "7", "--skip", "--", "-m", check=False)
    assert (done.returncode, done.stdout) == (7, "__main__ ['7', '--skip', '--', '-m'] GPT2Model\n")
    assert "  imports: Supplies names and modules that moved or were removed. Use `compat.transformers`." in done.stderr
    assert "the script ran as on 3.5.1" in done.stderr

    monkeypatch.chdir(tmp_path)
    done = python("-m", "compat", "run", "--written-for", "2.8", "-m", "old_module", "--flag", check=False)
    assert (done.returncode, done.stdout) == (1, "__main__ ['--flag'] GPT2Model\n")
    assert "ZeroDivisionError" in done.stderr
    assert "runpy" not in done.stderr


def test_a_script_that_is_not_there():
    assert "absent.py does not exist" in python("-m", "compat", "run", "absent.py", check=False).stderr
