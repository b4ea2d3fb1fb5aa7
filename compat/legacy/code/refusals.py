"""Old code that no fix makes right."""

from __future__ import annotations

import re
from typing import Any

from ..._probes.versions import transformers_release, versions
from ...changes.records import CHANGES
from ...errors import UnsupportedError
from ..foreign import Foreign

_LAYER = re.compile(r"[a-z\d](DecoderLayer|Block|Attention)$")
# Code that calls upstream's own layers in these ways gets other numbers, and no exception.
_OLD_CALLS = {
    "layer-returns-tensor": r"layer_outputs?\[0\]",
    "layer-cache-keyword": r"\b(past_key_value|layer_past)=",
}


def check_can_be_mended(model: Any) -> None:
    """Once it is built, since code often imports such a layer for a setting that is not in use."""
    code: Foreign = model._compat_code
    imported = {name for _, name in code.source.imports if _LAYER.search(name)}
    classes = {owner for part in model.modules() for owner in type(part).__mro__} if imported else set()
    borrowed = [
        cls.__name__ for cls in classes if cls.__name__ in imported and cls.__module__.startswith("transformers.")
    ]
    for change, pattern in _OLD_CALLS.items() if borrowed else ():
        has_changed = CHANGES[change].holds_on(transformers_release()) and code.era.may_predate(change)
        if has_changed and re.search(pattern, code.source.text):
            raise UnsupportedError(
                f"{type(model).__name__} cannot be made right with {versions}. It builds on transformers' own "
                f"{min(borrowed)}, and calls it in the old way. {CHANGES[change]} Use an earlier release, or give the "
                "code its own copy of that class."
            )
