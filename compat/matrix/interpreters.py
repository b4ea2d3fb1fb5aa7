"""Finding a Python of a given version."""

import os
from functools import cache
from pathlib import Path

from python_discovery import get_interpreter


@cache
def find_python(version: str) -> str | None:
    environment = dict(os.environ)
    if "PYENV_ROOT" in environment:  # pyenv's shims work only for the versions that are named here
        installed = Path(environment["PYENV_ROOT"], "versions").glob(f"{version}*")
        environment["PYENV_VERSION"] = ":".join(folder.name for folder in installed)
    found = get_interpreter(version, env=environment)
    return None if found is None else found.executable
