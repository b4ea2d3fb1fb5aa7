"""Releases that are newer than compat's records. uv is asked, so they come from the index that it installs from."""

from __future__ import annotations

import subprocess
from functools import lru_cache

from packaging.version import Version
from uv import find_uv_bin

from ..changes.releases import recorded_releases
from ..errors import UnsupportedError

# So that no release is hidden for needing a later Python than the one that runs this. torch's wheels name theirs.
_LATE_PYTHON = {"transformers": "3.99", "torch": "3.14"}


@lru_cache(maxsize=None)
def offered_releases(package: str) -> tuple[Version, ...]:
    """The recorded releases and every later one, oldest first, without yanked ones and pre-releases."""
    recorded = recorded_releases(package)
    later: list[Version] = []
    while found := newest(package, f">{recorded[-1]}" + (f",<{later[0]}" if later else ""), _LATE_PYTHON[package]):
        later.insert(0, found)
    return (*recorded, *later)


def newest(package: str, specifier: str, python: str) -> Version | None:
    requirement = package + specifier
    options = ["--no-deps", "--no-header", "--no-annotate", "--color=never", "--prerelease=disallow"]
    command = [find_uv_bin(), "pip", "compile", "-", *options, f"--python-version={python}"]
    done = subprocess.run(command, input=requirement, capture_output=True, text=True)
    if done.returncode == 0:
        return Version(Version(done.stdout.partition("==")[2]).public)
    if "No solution found" in done.stderr:
        return None
    raise UnsupportedError(f"The package index could not be asked for {requirement}:\n{done.stderr.strip()}")
