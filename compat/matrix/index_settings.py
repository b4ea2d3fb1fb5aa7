"""The part of a project's uv settings that says where packages come from."""

import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import InputError

_LOCATIONS = ("index-url", "extra-index-url", "find-links", "cache-dir")
_OPTIONS = (
    *("no-index", "index-strategy", "keyring-provider", "exclude-newer", "exclude-newer-package", "torch-backend"),
    *(
        "offline",
        "no-cache",
        "native-tls",
        "system-certs",
        "allow-insecure-host",
        "http-proxy",
        "https-proxy",
        "no-proxy",
    ),
)


def index_settings(folder: Path) -> dict[str, Any]:
    """As the content of a uv.toml that can lie anywhere. Like uv, take the nearest file that has settings."""
    for owner in (folder, *folder.parents):
        settings = _read(owner / "uv.toml") if (owner / "uv.toml").is_file() else _of_pyproject(owner)
        if settings is not None:
            return {**_kept(settings, owner), "pip": _kept(settings.get("pip", {}), owner)}
    return {}


def _of_pyproject(folder: Path) -> dict[str, Any] | None:
    file = folder / "pyproject.toml"
    return _read(file).get("tool", {}).get("uv") if file.is_file() else None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as problem:
        raise InputError(f"{file} is not valid TOML: {problem}") from problem


def _kept(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(location: str | list[str]) -> str | list[str]:
        if isinstance(location, list):
            return [str(absolute(each)) for each in location]
        return location if len(urlsplit(location).scheme) > 1 else str(folder / Path(location).expanduser())

    kept = {name: settings[name] for name in _OPTIONS if name in settings}
    kept |= {name: absolute(settings[name]) for name in _LOCATIONS if name in settings}
    indexes = [{**index, "url": absolute(index["url"])} for index in settings.get("index", ())]
    return {**kept, "index": indexes} if indexes else kept
