"""pytest's entry point to `compat.testing.plugin`, which it loads without importing `compat`.

pytest loads every installed plugin first. Importing `compat` then would hide a project's own `tests/compat.py`.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location(__name__, Path(__file__).with_name("compat") / "testing" / "plugin.py")
sys.modules[__name__] = _plugin = module_from_spec(_spec)
_spec.loader.exec_module(_plugin)
