"""Importing compat, reading versions, and the doctor, also where libraries are absent or do not fit."""

import ast
import json
import shutil
from pathlib import Path

import packaging
import pytest
import tiny
import torch
import transformers
from driving import ROOT, python
from packaging.version import Version

import compat
from compat.cli import main


@pytest.fixture
def bare(tmp_path):
    """A path that holds `packaging` and nothing else; `python -S` leaves out site-packages."""
    shutil.copytree(Path(packaging.__file__).parent, tmp_path / "packaging")
    return tmp_path


def declare(folder, name, version, *requirements):
    """What an installer leaves behind to say that a version is installed."""
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requirements)]
    (info / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines]))


def test_versions_are_read_without_importing_either_library():
    script = "import sys, compat; print(compat.versions.transformers, compat.features and 'torch' in sys.modules)"
    assert python("-c", script).stdout.split() == [transformers.__version__, "False"]
    assert compat.versions.torch == Version(torch.__version__)


@pytest.mark.parametrize(
    ("torch_version", "too_old"),
    [("2.5.1+cu121", True), ("2.6.0.dev20241112+cpu", False), ("2.6.0rc1", False), ("2.10.0a0+git1b2c3d", False)],
)
def test_local_dev_and_candidate_versions(bare, torch_version, too_old):
    declare(bare, "torch", torch_version)
    declare(bare, "transformers", "5.0.0rc1", 'torch>=2.6; extra == "torch"', 'torch>=9; extra == "other"')
    script = "from compat import versions as v; print(v.torch, v.transformers.pre[0], v.torch_needed, v.torch_too_old)"
    assert python("-S", "-c", script, path=[bare]).stdout.split() == [torch_version, "rc", "2.6", str(too_old)]


def test_without_the_libraries(bare):
    text = python("-S", "-m", "compat", "doctor", path=[bare], check=False)
    assert text.returncode == 1
    assert "torch: not installed" in text.stdout
    assert "pip install torch transformers" in text.stdout
    report = json.loads(python("-S", "-m", "compat", "doctor", "--json", path=[bare], check=False).stdout)
    assert report["versions"]["torch"] is None
    failure = python("-S", "-c", "import compat; compat.forward", path=[bare], check=False)
    assert "UnsupportedError: torch and transformers are not installed" in failure.stderr


@pytest.mark.skipif(tiny.released(before="4.52"), reason="earlier releases accept any torch")
def test_a_torch_that_is_too_old_for_transformers(tmp_path):
    declare(tmp_path, "torch", "1.13.1")
    script = "import torch; torch.__version__ = '1.13.1'; import compat; compat.forward"
    assert (
        "This torch is too old. Run: pip install 'torch>=2."
        in python("-c", script, path=[tmp_path], check=False).stderr
    )


def test_the_doctor_prints_each_feature_with_its_evidence(capsys):
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    for name in compat.features:
        assert f"{name}: {getattr(compat.features, name)}\n      {compat.features.evidence(name)}" in text
    assert "Routes\n  gpt2: " in text


def test_every_public_name_loads_and_is_shown_to_type_checkers():
    tree = ast.parse((ROOT / "compat" / "__init__.py").read_text())
    imported = {alias.name for node in ast.walk(tree) if getattr(node, "level", 0) for alias in node.names}
    assert (
        imported == set(dir(compat)) == {*compat.__all__, "torch", "transformers", "legacy"}
    )  # a star import must not replace torch
    assert all(getattr(compat, name) is not None for name in compat.__all__)
    assert not hasattr(compat, "foward")
