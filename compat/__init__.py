"""One code path that gives the same answer on every release of transformers and torch.

Names load on first use, so importing this package imports neither library.
"""

from .errors import CompatError, InputError, UnsupportedError

TYPE_CHECKING = False  # type checkers take this name as true; `typing` is slow to import
if TYPE_CHECKING:
    from . import torch as torch
    from .adapters.chat import encode_chat
    from .adapters.forward import forward
    from .adapters.generation.generate import GenerateOutput, generate
    from .adapters.generation.stream import Stream, stream
    from .adapters.loading import load_model, load_tokenizer
    from .adapters.output import ForwardOutput
    from .adapters.text import decode, encode
    from .adapters.verification import Verification, verify
    from .cache.kvcache import KVCache
    from .inputs import as_inputs
    from .probes.features import features
    from .probes.profile import probe
    from .probes.versions import versions

_HOMES = {
    "ForwardOutput": "adapters.output",
    "GenerateOutput": "adapters.generation.generate",
    "Stream": "adapters.generation.stream",
    "encode_chat": "adapters.chat",
    "generate": "adapters.generation.generate",
    "stream": "adapters.generation.stream",
    "torch": "torch",
    "KVCache": "cache.kvcache",
    "as_inputs": "inputs",
    "decode": "adapters.text",
    "encode": "adapters.text",
    "features": "probes.features",
    "forward": "adapters.forward",
    "load_model": "adapters.loading",
    "load_tokenizer": "adapters.loading",
    "probe": "probes.profile",
    "Verification": "adapters.verification",
    "verify": "adapters.verification",
    "versions": "probes.versions",
}

__all__ = [
    "CompatError",
    "ForwardOutput",
    "GenerateOutput",
    "InputError",
    "KVCache",
    "Stream",
    "UnsupportedError",
    "Verification",
    "as_inputs",
    "decode",
    "encode",
    "encode_chat",
    "features",
    "forward",
    "generate",
    "load_model",
    "load_tokenizer",
    "probe",
    "stream",
    "verify",
    "versions",
]

if not TYPE_CHECKING:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name not in ("versions", "features"):
            import_module(".probes.installation", __name__).require_libraries(*["torch"] * (name == "torch"))
        home = import_module("." + _HOMES[name], __name__)
        value = globals()[name] = home if name == "torch" else getattr(home, name)
        return value


def __dir__() -> "list[str]":
    return sorted({*__all__, *_HOMES})
