"""Old code that no fix makes right."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ..._probes.versions import has_change, versions
from ...changes.keywords import old_spellings
from ...changes.records import CHANGES
from ...errors import UnsupportedError
from ..external_code import ExternalCode

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_LAYER = re.compile(r"[a-z\d](DecoderLayer|Block|Attention)$")
# Code that calls upstream's own layers in these ways gets other numbers, and no exception.
_OLD_CALLS = {
    "layer-returns-tensor": r"layer_outputs?\[0\]",
    "layer-cache-keyword": rf"\b({'|'.join(old_spellings('layer-cache-keyword'))})=",
}


def check_fixable(model: PreTrainedModel) -> None:
    """Once it is built, since code often imports such a layer for a setting that is not in use."""
    code: ExternalCode = model._compat_code
    imported = {name for _, name in code.source.imports if _LAYER.search(name)}
    classes = {owner for part in model.modules() for owner in type(part).__mro__} if imported else set()
    borrowed = [
        cls.__name__ for cls in classes if cls.__name__ in imported and cls.__module__.startswith("transformers.")
    ]
    for change, pattern in _OLD_CALLS.items() if borrowed else ():
        has_changed = has_change(CHANGES[change]) and code.target.may_predate(change)
        if has_changed and re.search(pattern, code.source.text):
            raise UnsupportedError(
                f"{type(model).__name__} cannot be made right with {versions}. It builds on transformers' own "
                f"{min(borrowed)}, and calls it in the old way. {CHANGES[change]} Use an earlier release, or give the "
                "code its own copy of that class."
            )
