"""`enable` and `disable`."""

from __future__ import annotations

import threading
from contextlib import ExitStack, contextmanager
from typing import Iterable, Iterator

from .code.classes import patch_existing_classes, patch_new_classes
from .external_code import Settings
from .fixes import FIXES, selected
from .importing import hook_imports, restore_names
from .patching import Patches
from .scripts.models import patch_models
from .scripts.tokenizers import patch_tokenizers
from .scripts.training import patch_training
from .target_release import stated

_lock = threading.RLock()
_enabled: tuple[Settings, Patches] | None = None
_loading = threading.local()


def settings_for(written_for: str | None, only: Iterable[str] | None, skip: Iterable[str]) -> Settings:
    needed = frozenset(fix for fix in selected(only, skip) if FIXES[fix].needed)
    return Settings(needed, None if written_for is None else stated(written_for))


class Enabled:
    """What `enable` returns. As a context manager, it ends by going back to the state before that call."""

    def __init__(self, before: Settings | None) -> None:
        self._before = before

    def __enter__(self) -> Enabled:
        return self

    def __exit__(self, *exception: object) -> None:
        _switch(self._before)


def enable(*, written_for: str | None = None, only: Iterable[str] | None = None, skip: Iterable[str] = ()) -> Enabled:
    """Apply the fixes that this installation needs, to model code and to scripts. Call it before importing either.

    Args:
        written_for: The release that the code was written for, such as "4.36". By default it is read from the code.
        only: The IDs of the only fixes to apply.
        skip: The IDs of fixes to leave out.

    Returns:
        A context manager that restores the state before this call. Without `with`, the fixes stay on.

    Raises:
        InputError: A release or a fix is unknown.
    """
    return Enabled(_switch(settings_for(written_for, only, skip)))


def disable() -> None:
    """Restore transformers. Classes of old code that were patched stay so, and their models keep working."""
    _switch(None)


def _switch(settings: Settings | None) -> Settings | None:
    global _enabled
    with _lock:
        before = _enabled[0] if _enabled else None
        if settings == before:
            return before
        if _enabled:
            _enabled[1].close()
            _enabled = None
        if settings is not None:
            patches = Patches()  # its hooks add to it as more of transformers is imported
            with ExitStack() as on_failure:
                on_failure.push(patches)
                _hook_model_code(patches)
                restore_names(patches, settings)
                for patch in (patch_models, patch_tokenizers, patch_training):
                    patch(patches, settings)
                patch_existing_classes(settings)
                on_failure.pop_all()
            _enabled = (settings, patches)
        return before


def _current() -> Settings | None:
    return getattr(_loading, "settings", None) or (_enabled[0] if _enabled else None)


def _hook_model_code(patches: Patches) -> None:
    hook_imports(patches, _current)
    patch_new_classes(patches, _current)


@contextmanager
def for_this_thread(settings: Settings) -> Iterator[None]:
    """Patch the model code that this thread imports meanwhile, and no other."""
    with _lock, Patches() as patches:
        if not _enabled:
            _hook_model_code(patches)
        _loading.settings = settings
        patches.callback(delattr, _loading, "settings")
        yield
