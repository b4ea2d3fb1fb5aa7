"""Unmodified old model code and scripts on a later release, with the old numbers. Off unless asked for."""

from .._probes.installation import require_libraries

require_libraries()

from .fixes import Fix, fixes, used  # noqa: E402 - the check above gives the better message
from .loading import load_model  # noqa: E402
from .switch import disable, enable  # noqa: E402

__all__ = ["Fix", "disable", "enable", "fixes", "load_model", "used"]
