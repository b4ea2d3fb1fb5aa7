"""What the installed `tokenizers` makes of a tokenizer.json. It drops the options that it does not know."""

from __future__ import annotations

import inspect
import json
from functools import lru_cache
from typing import Any

import transformers

_METASPACE = {"type": "Metaspace", "replacement": "_", "add_prefix_space": True}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
# For each feature: the part of the file that uses it, and what is set there.
_TRIALS: dict[str, tuple[str, dict[str, Any]]] = {
    "merges as pairs": ("model", {"merges": [["a", "b"]]}),
    "byte_fallback": ("model", {"byte_fallback": True}),
    "ignore_merges": ("model", {"ignore_merges": True}),
    "use_regex": ("pre_tokenizer", {**_BYTE_LEVEL, "use_regex": False}),
    "prepend_scheme": ("pre_tokenizer", {**_METASPACE, "prepend_scheme": "first"}),
    "split": ("pre_tokenizer", {**_METASPACE, "prepend_scheme": "always", "split": False}),
}


@lru_cache(maxsize=None)
def reads_tokenizer_json() -> bool:
    """From 4.0, where the tokenizers that are built from it become the default."""
    return '"use_fast", False' not in inspect.getsource(transformers.AutoTokenizer.from_pretrained) and hasattr(
        transformers, "PreTrainedTokenizerBase"
    )


@lru_cache(maxsize=None)
def keeps(feature: str) -> bool:
    import tokenizers

    part, setting = _TRIALS[feature]
    empty = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    empty["model"]["vocab"] = {"a": 0, "b": 1, "ab": 2}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps({**empty, part: {**(empty[part] or {}), **setting}}))
    except Exception:  # noqa: BLE001 - tokenizers raises no narrower class for a file that it cannot parse
        return False
    written = json.loads(tokenizer.to_str())[part]
    return all(name in written for name in setting if name != "add_prefix_space")
