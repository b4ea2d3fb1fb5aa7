"""torch calls with their newest meaning on every release."""

from .amp import autocast, custom_bwd, custom_fwd
from .arithmetic import floor_divide
from .indexing import index
from .modes import default_device, inference_mode
from .serialization import load

__all__ = ["autocast", "custom_bwd", "custom_fwd", "default_device", "floor_divide", "index", "inference_mode", "load"]
