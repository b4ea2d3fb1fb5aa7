"""Releases that compat's records lack. uv is asked, so they come from the index that it installs from."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version
lazy import tomli_w
lazy from uv import find_uv_bin

from ..changes.releases import recorded_releases
from ..errors import UnsupportedError
from .fitting import NEWEST_PYTHON
lazy from .index_settings import index_settings

# So that no release is hidden for needing a later Python than the one that runs this. torch's wheels name theirs.
_LATE_PYTHON = {"transformers": "3.99", "torch": str(NEWEST_PYTHON)}
# `nox -j` reads the noxfile again in each child. They must all see one answer, and need not ask for it again.
_ANSWERS = "COMPAT_MATRIX_INDEX"
_NOT_FOR_LOOKUPS = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PROJECT", "UV_WORKING_DIR")


class IndexUnreachable(UnsupportedError):
    """uv could not ask the package index."""


def offered_releases(package: str, folder: str = ".") -> tuple[Version, ...]:
    """The recorded releases and every later one, oldest first, without yanked ones and pre-releases."""
    recorded = recorded_releases(package)
    later: list[Version] = []
    while found := newest(package, f">{recorded[-1]}" + (f",<{later[0]}" if later else ""), folder):
        later.insert(0, found)
    return (*recorded, *later)


def newest(package: str, specifier: str, folder: str) -> Version | None:
    """The index is that of the project in `folder`. A yanked release counts only for `==`."""
    question = [package + specifier, _LATE_PYTHON[package], os.path.abspath(folder)]
    answers = json.loads(os.environ.get(_ANSWERS, "{}"))
    key = " ".join(question)
    if key not in answers:
        answers[key] = _ask(*question)
        os.environ[_ANSWERS] = json.dumps(answers)
    return answers[key] and Version(Version(answers[key]).public)


def _ask(requirement: str, python: str, folder: str) -> str | None:
    options = [
        "--no-deps",
        "--no-header",
        "--no-annotate",
        "--color=never",
        "--no-python-downloads",
        f"--python-version={python}",
    ]
    prereleases = "--prerelease=" + ("explicit" if "<=" in requirement else "disallow")
    command = [find_uv_bin(), "pip", "compile", "-", prereleases, *options]
    # Other settings would change the answer, as overrides do, or have uv write into the project.
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_FOR_LOOKUPS}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "uv.toml").write_text(tomli_w.dumps(index_settings(Path(folder))), encoding="utf-8")
        command += ["--output-file", str(Path(scratch, "answer.txt"))]
        done = subprocess.run(command, input=requirement, capture_output=True, text=True, cwd=scratch, env=variables)
    if done.returncode == 0:
        answer = done.stdout.partition("==")[2].split()[0]
        if not Requirement(requirement).specifier.contains(answer, prereleases=True):
            raise IndexUnreachable(f"uv gave {answer} for {requirement}. Remove the override from your own uv.toml.")
        return answer
    if "No solution found" in done.stderr and "network was disabled" not in done.stderr:
        return None
    raise IndexUnreachable(f"the package index could not be asked for {requirement}:\n{done.stderr.strip()}")
