"""Tests that install real releases themselves. They are not collected by default: pytest tests/across"""

import os
import subprocess
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from compat.matrix.cells import Cell
from compat.matrix.interpreters import find_python

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def python_on(tmp_path_factory):
    """`python_on("4.46.3")(*arguments)` runs Python on that release, with this checkout on its path."""
    made = {}

    def prepare(release, torch=None):
        # The builds of torch that matrix.yaml uses, so that no further one is downloaded.
        shared, python = ("1.7.1", "3.8") if Version(release) < Version("4.23") else ("2.13.0", "3.11")
        cell = Cell(release, torch or shared, python)
        if cell not in made:
            folder, uv = tmp_path_factory.mktemp(release), find_uv_bin()
            subprocess.run([uv, "venv", "-q", "--python", find_python(cell.python), folder], check=True)
            subprocess.run(
                [uv, "pip", "install", "-q", "--python", folder, *cell.requirements(), "safetensors", "packaging"],
                check=True,
            )
            made[cell] = next(folder.glob("*/python")) if os.name == "posix" else folder / "Scripts" / "python.exe"

        def run(*arguments, check=True):
            variables = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "OMP_NUM_THREADS": "1"}
            variables["HF_MODULES_CACHE"] = str(tmp_path_factory.mktemp("modules"))
            done = subprocess.run([made[cell], *map(str, arguments)], env=variables, capture_output=True, text=True)
            assert not check or done.returncode == 0, f"on {release}: {done.stderr[-3000:]}"
            return done

        return run

    return prepare
