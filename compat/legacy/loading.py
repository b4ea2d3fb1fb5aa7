"""`load_model` for one checkpoint that brings old code."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, Collection

from .._loading.model import load_with
from .code.classes import code_of, patch_existing_classes
from .external_code import saved_by
from .fixes import selected
from .switch import for_this_thread, settings_for

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    written_for: str | None = None,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    **kwargs: Any,
) -> PreTrainedModel:
    """`compat.load_model`, with the fixes that this checkpoint's code needs. No other code is affected.

    Args:
        name_or_folder: A name on the Hub, or a folder.
        written_for: The release that the code was written for, such as "4.36". By default it is read from the code.
        only: The IDs of the only fixes to apply.
        skip: The IDs of fixes to leave out.
        **kwargs: Those of `compat.load_model`. The checkpoint's code runs only with `trust_remote_code=True`.

    Returns:
        The model, in evaluation mode.

    Raises:
        InputError: As for `compat.load_model`, or a release or a fix is unknown.
        UnsupportedError: No fix gives this code its old results.
    """
    settings = settings_for(written_for, only, skip)

    def default_dtype(config: PreTrainedConfig) -> str | None:
        """Also on 4.x, where upstream needs no such fix but compat's own default is the checkpoint's dtype."""
        code = code_of(type(config))
        is_wanted = "default-dtype" in selected(only, skip)
        return "float32" if code and is_wanted and code.target.predates("default-dtype", saved_by(config)) else None

    with for_this_thread(settings):
        # An earlier attempt to load it may have imported its code.
        patch_existing_classes(settings, _remote_package(name_or_folder))
        return load_with(name_or_folder, default_dtype, **kwargs)


def _remote_package(name_or_folder: str | os.PathLike[str]) -> re.Pattern[str]:
    """Upstream imports a checkpoint's code under a package named after it, and spells its punctuation out."""
    words = re.split(r"[^0-9A-Za-z_]+", os.path.basename(os.path.normpath(name_or_folder)))
    return re.compile(r"transformers_modules\..*" + ".{1,8}".join(map(re.escape, words)) + r"\.")
