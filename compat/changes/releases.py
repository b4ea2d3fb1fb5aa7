"""The releases that the records know, and the files that `nox -s names` derives from their wheels."""

from __future__ import annotations

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from ..errors import InputError

DATA = Path(__file__).with_name("data")


@lru_cache(maxsize=None)
def derived(name: str) -> Any:
    return json.loads((DATA / f"{name}.json").read_bytes())


@lru_cache(maxsize=None)
def recorded_releases(package: str) -> tuple[Version, ...]:
    """Oldest first, without yanked ones and pre-releases."""
    return tuple(map(Version, derived("releases")[package].split()))


def minor_of(release: Version) -> str:
    return f"{release.major}.{release.minor}"


def short(release: str | Version) -> str:
    """5.0 for 5.0.0, and 4.52 for 4.52.1, which is the first 4.52 on offer."""
    version = Version(str(release))
    patches = [known for known in recorded_releases("transformers") if minor_of(known) == minor_of(version)]
    return minor_of(version) if not version.micro or patches[:1] == [version] else str(version)


def named_release(text: str, package: str = "transformers") -> Version:
    """A minor stands for its last recorded patch. A release that is later than the records is taken on trust."""
    releases = recorded_releases(package)
    if text.lower() == "latest":
        return releases[-1]
    try:
        version = Version(text)
    except InvalidVersion:
        raise InputError(f"{text!r} is not a release of {package}. Write one such as {releases[-1]}.") from None
    is_minor = len(version.release) == 2
    fitting = [known for known in releases if (minor_of(known) == minor_of(version) if is_minor else known == version)]
    if fitting or version > releases[-1]:
        return fitting[-1] if fitting else version
    raise InputError(no_such_release(package, version, releases))


def no_such_release(package: str, version: Version, releases: tuple[Version, ...]) -> str:
    if version < releases[0]:
        return f"{package} {version} is older than {releases[0]}, where compat starts."
    near = [known for known in releases if minor_of(known) == minor_of(version)]
    nearest = near[-1] if near else max(known for known in releases if known < version)
    return f"There is no {package} {version}, or it was yanked. Did you mean {nearest}?"
