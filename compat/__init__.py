"""One code path that gives the same answer on every release of transformers and torch.

Names load on first use, so importing this package imports neither library.
"""

from .errors import CompatError, InputError, UnsupportedError

TYPE_CHECKING = False  # type checkers take this name as true; `typing` is slow to import
if TYPE_CHECKING:
    from . import legacy as legacy
    from . import torch as torch
    from . import transformers as transformers
    from .adapters.chat import encode_chat
    from .adapters.description import Description, describe
    from .adapters.forward import forward
    from .adapters.generation.generate import GenerateOutput, generate
    from .adapters.generation.stream import Stream, stream
    from .adapters.keywords.call import call
    from .adapters.loading.model import load_model
    from .adapters.loading.tokenizer import load_tokenizer
    from .adapters.native_caches import cache_length, update_cache
    from .adapters.output import ForwardOutput
    from .adapters.structure import decoder_layers, language_model, layer_output
    from .adapters.text import decode, encode
    from .adapters.verification import Verification, verify
    from .cache.kvcache import KVCache
    from .inputs import as_inputs
    from .probes.features import features
    from .probes.profile import probe
    from .probes.versions import versions

_MODULES = {
    "adapters.chat": "encode_chat",
    "adapters.description": "Description describe",
    "adapters.forward": "forward",
    "adapters.generation.generate": "GenerateOutput generate",
    "adapters.generation.stream": "Stream stream",
    "adapters.keywords.call": "call",
    "adapters.loading.model": "load_model",
    "adapters.loading.tokenizer": "load_tokenizer",
    "adapters.native_caches": "cache_length update_cache",
    "adapters.output": "ForwardOutput",
    "adapters.structure": "decoder_layers language_model layer_output",
    "adapters.text": "decode encode",
    "adapters.verification": "Verification verify",
    "cache.kvcache": "KVCache",
    "inputs": "as_inputs",
    "probes.features": "features",
    "probes.profile": "probe",
    "probes.versions": "versions",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
# Each with the libraries that it needs. They are not in `__all__`, where two would shadow the real packages.
_SUBPACKAGES = {"torch": ("torch",), "transformers": (), "legacy": ()}

__all__ = [
    "CompatError",
    "Description",
    "ForwardOutput",
    "GenerateOutput",
    "InputError",
    "KVCache",
    "Stream",
    "UnsupportedError",
    "Verification",
    "as_inputs",
    "cache_length",
    "call",
    "decode",
    "decoder_layers",
    "describe",
    "encode",
    "encode_chat",
    "features",
    "forward",
    "generate",
    "language_model",
    "layer_output",
    "load_model",
    "load_tokenizer",
    "probe",
    "stream",
    "update_cache",
    "verify",
    "versions",
]

if not TYPE_CHECKING:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES and name not in _SUBPACKAGES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name not in ("versions", "features"):
            import_module(".probes.installation", __name__).require_libraries(*_SUBPACKAGES.get(name, ()))
        if name in _SUBPACKAGES:
            return import_module("." + name, __name__)
        value = globals()[name] = getattr(import_module("." + _HOMES[name], __name__), name)
        return value


def __dir__() -> "list[str]":
    return sorted({*__all__, *_SUBPACKAGES})
