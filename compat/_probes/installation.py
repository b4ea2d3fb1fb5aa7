"""Whether torch and transformers are there and work together."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ..errors import UnsupportedError
from .versions import versions


def require_libraries(*packages: str) -> None:
    """Import the packages, by default both, or say what to do."""
    packages = packages or ("torch", "transformers")
    missing = [package for package in packages if not is_installed(package)]
    if missing:
        raise UnsupportedError(
            f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} not installed. "
            f"Run: pip install {' '.join(missing)}"
        )
    try:
        modules = {package: import_module(package) for package in packages}
        # From 4.52 transformers treats too old a torch as absent, and says so only in a log line.
        usable = "transformers" not in modules or modules["transformers"].is_torch_available()
        if usable and "transformers" in modules:
            import_module("transformers.modeling_utils")
    except Exception as error:  # a mismatched pair fails at import in every way there is
        raise UnsupportedError(f"The import failed with {versions}: {error!r}. {_advice()}") from error
    if not usable:
        raise UnsupportedError(f"transformers refuses to use torch here ({versions}). {_advice()}")


def is_installed(package: str) -> bool:
    # Once imported, transformers 4.6 to 4.9 has no spec, and `find_spec` raises for that.
    return sys.modules.get(package) is not None or find_spec(package) is not None


def _advice() -> str:
    if versions.torch_too_old:
        return (
            f"This torch is too old. Run: pip install 'torch>={versions.torch_needed}', or take an older transformers."
        )
    return "Check that USE_TF and USE_TORCH are unset, and run: pip check"


def hub_package(name: str) -> ModuleType:
    if not is_installed(name):
        raise UnsupportedError(f"This needs {name}, which comes with compat's 'hub' extra. Run: pip install {name}")
    return import_module(name)
