"""What the installed `tokenizers` makes of a tokenizer.json. It drops the options that it does not know."""

from __future__ import annotations

import json
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import transformers

from .isolation import isolated
from .trials import ProbeMismatch, attempt

_METASPACE = {"type": "Metaspace", "replacement": "_", "add_prefix_space": True}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_GPT2_FILES = {"config.json": '{"model_type": "gpt2"}', "vocab.json": "{}", "merges.txt": ""}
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
    """Whether `AutoTokenizer` builds a tokenizer from that file by default, as it does from 4.0."""
    if hasattr(transformers.AutoTokenizer, "register"):  # it came later than that, and so saves writing any file
        return True

    def trial() -> float:
        import tokenizers

        with tempfile.TemporaryDirectory() as folder:
            for name, content in _GPT2_FILES.items():
                Path(folder, name).write_text(content)
            tokenizers.ByteLevelBPETokenizer().save(str(Path(folder, "tokenizer.json")))
            if not getattr(transformers.AutoTokenizer.from_pretrained(folder), "is_fast", False):
                raise ProbeMismatch("gave a Python tokenizer")
        return 0.0

    return isolated(lambda: attempt(trial))[0]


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
