"""`load_model` for one checkpoint that brings old code."""

from __future__ import annotations

import os
import re
from typing import Any, Collection

from .._loading.model import load_with
from .code.classes import foreign_of, mend_existing_classes
from .fixes import selected
from .foreign import saved_by
from .switch import for_this_thread, settings_for


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    written_for: str | None = None,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    **kwargs: Any,
) -> Any:
    """`compat.load_model`, with the fixes that this model's code needs. Nothing else is changed, then or later.

    Code that comes with the checkpoint runs only with `trust_remote_code=True`.
    """
    settings = settings_for(written_for, only, skip)

    def default_dtype(config: Any) -> str | None:
        """Also on 4.x, where upstream needs no such fix but compat's own default is the checkpoint's dtype."""
        code = foreign_of(type(config))
        is_wanted = "default-dtype" in selected(only, skip)
        return "float32" if code and is_wanted and code.era.predates("default-dtype", saved_by(config)) else None

    with for_this_thread(settings):
        # An earlier attempt to load it may have imported its code.
        mend_existing_classes(settings, _remote_package(name_or_folder))
        return load_with(name_or_folder, default_dtype, **kwargs)


def _remote_package(name_or_folder: str | os.PathLike[str]) -> re.Pattern[str]:
    """Upstream imports a checkpoint's code under a package named after it, and spells its punctuation out."""
    words = re.split(r"[^0-9A-Za-z_]+", os.path.basename(os.path.normpath(name_or_folder)))
    return re.compile(r"transformers_modules\..*" + ".{1,8}".join(map(re.escape, words)) + r"\.")
