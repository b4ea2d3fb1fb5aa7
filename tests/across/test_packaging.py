"""compat as users install it, away from this checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from compat.matrix.interpreters import find_python

ROOT = Path(__file__).parents[2]
# Both pairs are cells of matrix.yaml too, so their files are downloaded once.
LIBRARIES = {
    "3.8": ["transformers==4.12.5", "torch==1.7.1", "numpy<1.24", "six"],
    "3.15": ["transformers==5.27.1", "torch==2.16.0"],
}
CORE = ("forward", "kvcache", "padding", "generate", "stream", "files", "imports", "call", "loading", "legacy")


def run(*command, cwd=None, check=True):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def environment(folder, python, *requirements):
    """Gives the folder of its commands."""
    run(find_uv_bin(), "venv", "--python", find_python(python), folder / "venv")
    run(find_uv_bin(), "pip", "install", "--python", folder / "venv", *requirements)
    return folder / "venv" / ("bin" if os.name == "posix" else "Scripts")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--out-dir", folder, ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("python", LIBRARIES)
def test_it_installs_and_scores_continuations(sources, tmp_path, python, kind):
    commands = environment(tmp_path, python, f"transformers-compat[hub] @ {sources[kind]}", *LIBRARIES[python])
    shutil.copy(ROOT / "examples" / "prefix_cache.py", tmp_path)
    assert "at dawn" in run(commands / "python", "prefix_cache.py", cwd=tmp_path).stdout
    assert "AdamW" in run(commands / "compat", "changes", "4.46", "5.0", cwd=tmp_path).stdout  # which reads its data


@pytest.mark.parametrize("python", LIBRARIES)
def test_with_packaging_alone(sources, tmp_path, python):
    commands = environment(tmp_path, python, f"transformers-compat @ {sources['wheel']}")
    listed = run(find_uv_bin(), "pip", "freeze", "--python", tmp_path / "venv").stdout
    assert re.findall(r"(?m)^[\w-]+", listed) == ["packaging", "transformers-compat"]
    assert (
        run(commands / "python", "-c", "import compat; print(compat.versions.torch)", cwd=tmp_path).stdout == "None\n"
    )
    assert "pip install torch transformers" in run(commands / "compat", "doctor", check=False).stdout
    lacking = "needs the 'matrix' extra" if python == "3.15" else "needs Python 3.15 or later, and this is 3.8"
    for command, advice in ((["matrix", "list"], lacking), (["run", __file__], "install torch")):
        done = run(commands / "compat", *command, check=False)
        assert (done.returncode, advice in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_copy_under_another_name_passes_the_core_tests(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "compat", tmp_path / "ferry" / "_vendor" / "shim", ignore=skipped)
    for folder in ("tests", "sweeps"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    for file in [*(tmp_path / "tests").rglob("*.py"), *(tmp_path / "sweeps").glob("*.py")]:
        text = re.sub(r"\b(from |import )compat(?=[. ]\w)", r"\1ferry._vendor.shim", file.read_text("utf-8"))
        file.write_text(re.sub(r"\bimport compat\b", "import ferry._vendor.shim as compat", text), "utf-8")
    needs = ("transformers==5.27.1", "torch==2.13.0", "pytest", "sentencepiece", "accelerate", "peft", "gguf")
    python = environment(tmp_path, "3.11", *needs) / "python"
    assert run(python, "-c", "import compat", cwd=tmp_path, check=False).returncode == 1
    files = [next(tmp_path.glob(f"tests/*/test_{name}.py")) for name in CORE]
    plugin = "ferry._vendor.shim.testing.plugin"
    done = run(python, "-m", "pytest", "-q", "--sample", "-p", plugin, *files, cwd=tmp_path)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 120
