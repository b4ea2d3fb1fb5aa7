"""A test's value as JSON, for the matrix to compare across cells."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, Mapping

from ..errors import InputError

MAX_NUMBERS = 1_000_000


def record(folder: str | None, test: str, value: object, tolerance: float) -> None:
    """Without a folder the value is only checked, so that a mistake shows outside the matrix too."""
    text = json.dumps({"test": test, "tolerance": tolerance, "value": _plain(value)})
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, hashlib.sha256(test.encode()).hexdigest()[:32] + ".json").write_text(text)


def _plain(value: Any) -> object:
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if hasattr(value, "tolist") and hasattr(value, "shape"):  # a tensor or an array
        flat = value.reshape(-1)
        if len(flat) > MAX_NUMBERS:
            raise InputError(f"same_everywhere takes at most {MAX_NUMBERS:,} numbers at once. Pass a slice.")
        dtype = str(value.dtype).replace("torch.", "")
        return {"shape": str(list(value.shape)), "dtype": dtype, "items": _plain(flat.tolist())}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return str(value)
    raise InputError(
        f"same_everywhere takes tensors, arrays, numbers, text, and lists or mappings of those, not a "
        f"{type(value).__name__}."
    )
