"""Each Python that a cell's command starts runs this, and records at its exit where its libraries came from."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys


def _record(folder: str, lineage: str) -> None:
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in ("transformers", "torch")}
    if any(files.values()) and os.path.isdir(folder):
        import json

        with open(os.path.join(folder, f"{lineage.rpartition(' ')[2]}.json"), "w", encoding="utf-8") as record:
            json.dump({"lineage": lineage.split(), "files": files}, record)


def _start() -> None:
    lineage = f"{os.environ.get('COMPAT_MATRIX_LINEAGE', '')} {os.urandom(8).hex()}"
    os.environ["COMPAT_MATRIX_LINEAGE"] = lineage
    atexit.register(_record, os.environ.get("COMPAT_MATRIX_IMPORTS", ""), lineage)
    # This file hides any other sitecustomize, which must still run.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    with contextlib.suppress(ModuleNotFoundError):
        __import__(__name__)
    sys.modules.setdefault(__name__, own)


_start()
