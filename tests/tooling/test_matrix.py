"""matrix.yaml, and the nox sessions made from it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from compat import InputError
from compat.matrix import Cell, read_matrix

ROOT = Path(__file__).parents[2]
PYTHON = "{}.{}".format(*sys.version_info)


def read(folder, text, encoding="utf-8"):
    (folder / "matrix.yaml").write_bytes(text.encode(encoding))
    return read_matrix(folder / "matrix.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_versions_are_read_as_typed(tmp_path, encoding):
    text = "cells:\r\n  - transformers: 4.30\r\n  - {transformers: v5.0, torch: 2.10, python: 3.10, optional: true}\r\n"
    matrix = read(tmp_path, text, encoding)
    assert matrix.cells == (Cell("4.30", "1.12.1", "3.10"), Cell("5.0", "2.10", "3.10", optional=True))
    assert (matrix.install, matrix.run) == ((".",), ("pytest",))
    assert matrix.cells[0].requirements() == ["transformers==4.30.*", "torch==1.12.1", "numpy<2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cells:\n  - transformer: 4.30", "line 2: .*Did you mean 'transformers'"),
        ("cells:\n  - {transformers: 4.30, torch: 2.0, torch: 2.1}", "line 2: .*repeated"),
        ("cells:\n  - transformers: 4.30\n  - transformers: 4.30", "line 3: .*twice"),
        ("cells:\n  - transformers: 4.30; echo", "line 2: transformers must be"),
        ("cells:\n  - {transformers: 4.30, optional: maybe}", "true or false"),
        ("cells: []", "at least one"),
        ("run: pytest", "'cells' is missing"),
        ("cells: [", "not valid YAML"),
        ("", "empty"),
        ("#" * 1_000_001, "1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_this_projects_cells_span_the_supported_releases():
    cells = read_matrix(ROOT / "matrix.yaml").cells
    assert (cells[0].transformers, cells[0].torch, cells[0].python) == ("2.8.0", "1.4.0", "3.8")
    assert (cells[-1].transformers, cells[-1].torch) == ("5.27.1", "2.16.0")


def test_reading_a_matrix_does_not_import_torch():
    script = "import sys, compat.matrix.sessions; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def write_wheel(folder, name, version, *requirements):
    """An empty distribution: these tests are about what gets installed, not about what it does."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", "\n".join(lines + [f"Requires-Dist: {line}" for line in requirements]))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def nox(tmp_path):
    for name, version in [("transformers", "5.0.0"), ("transformers", "5.0.3"), ("transformers", "5.1.0")]:
        write_wheel(tmp_path, name, version)
    write_wheel(tmp_path, "torch", "2.13.0")
    write_wheel(tmp_path, "project", "1.0", "transformers")
    (tmp_path / "noxfile.py").write_text("from compat.matrix.sessions import add_sessions\nadd_sessions()\n")
    (tmp_path / "uv.toml").write_text('no-index = true\nfind-links = ["."]\n')
    (tmp_path / "show.py").write_text(
        "import sys; from importlib.metadata import version; print('ran', version('transformers'), sys.argv[1:])"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "NOX_"))}

    def run(cells, *arguments, command="python show.py '$HOME; x'"):
        (tmp_path / "matrix.yaml").write_text(f"install: [project]\nrun: {command}\ncells: [{cells}]")
        done = subprocess.run(
            [sys.executable, "-m", "nox", *arguments],
            cwd=tmp_path,
            env={**environment, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return run


def cell(release, **rest):
    return str({"transformers": release, "python": PYTHON, **rest})


def test_cells_run_in_parallel_with_their_own_versions(nox):
    status, output = nox(f"{cell('5.0')}, {cell('5.0.0')}, {cell('latest')}", "-j2", "--", "more")
    assert status == 0, output
    for release in ("5.0.3", "5.0.0", "5.1.0"):
        assert f"ran {release} ['$HOME; x', 'more']" in output


def test_a_missing_interpreter_fails_with_advice(nox):
    status, output = nox(cell("5.0", python="3.99"), "--no-error-on-missing-interpreters")
    assert status == 1
    assert "Python 3.99 was not found. Get it with: uv python install 3.99" in output


def test_a_cell_that_does_not_hold_its_versions_fails(nox, tmp_path):
    (tmp_path / "uv.toml").write_text(
        'no-index = true\nfind-links = ["."]\noverride-dependencies = ["transformers==5.1.0"]\n'
    )
    status, output = nox(cell("5.0"))
    assert status == 1
    assert "transformers is 5.1.0, not 5.0" in output
    assert "ran " not in output


@pytest.mark.parametrize(("optional", "expected"), [("true", 0), ("false", 1)])
def test_only_an_optional_cell_may_fail(nox, optional, expected):
    status, output = nox(cell("5.0", optional=optional), command="python absent.py")
    assert status == expected, output
    assert "failed" in output
