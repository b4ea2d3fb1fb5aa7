"""One code path that gives the same answer on every release of transformers and torch.

Names load on first use, so importing this package imports neither library.
"""

from .errors import CompatError, InputError, UnsupportedError

TYPE_CHECKING = False  # type checkers take this name as true; `typing` is slow to import
if TYPE_CHECKING:
    from . import legacy as legacy
    from . import torch as torch
    from . import transformers as transformers
    from ._cache.kvcache import KVCache
    from ._forward.forward import forward
    from ._forward.output import ForwardOutput
    from ._forward.verification import Verification, verify
    from ._generation.generate import generate
    from ._generation.output import GenerateOutput
    from ._generation.stream import Stream, stream
    from ._inputs import as_inputs
    from ._keywords.call import call
    from ._layers.cache_layers import cache_layer, set_cache_layer
    from ._layers.description import Description, describe
    from ._layers.hook_call import HookCall
    from ._layers.hooks import HookHandle, hook
    from ._layers.native_caches import cache_length, update_cache
    from ._layers.replay import layer_calls
    from ._layers.rotary import rotary
    from ._layers.structure import attention_layers, decoder_layers, language_model, layer_output
    from ._loading.model import load_model
    from ._loading.tokenizer import load_tokenizer
    from ._probes.features import features
    from ._probes.report import probe
    from ._probes.versions import versions
    from ._text.chat import encode_chat
    from ._text.encoding import decode, encode

_MODULES = {
    "_text.chat": "encode_chat",
    "_layers.description": "Description describe",
    "_forward.forward": "forward",
    "_generation.generate": "generate",
    "_generation.output": "GenerateOutput",
    "_generation.stream": "Stream stream",
    "_keywords.call": "call",
    "_loading.model": "load_model",
    "_loading.tokenizer": "load_tokenizer",
    "_layers.native_caches": "cache_length update_cache",
    "_forward.output": "ForwardOutput",
    "_layers.structure": "attention_layers decoder_layers language_model layer_output",
    "_layers.cache_layers": "cache_layer set_cache_layer",
    "_layers.hook_call": "HookCall",
    "_layers.hooks": "HookHandle hook",
    "_layers.replay": "layer_calls",
    "_layers.rotary": "rotary",
    "_text.encoding": "decode encode",
    "_forward.verification": "Verification verify",
    "_cache.kvcache": "KVCache",
    "_inputs": "as_inputs",
    "_probes.features": "features",
    "_probes.report": "probe",
    "_probes.versions": "versions",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
# Each with the libraries that it needs. They are not in `__all__`, where two would shadow the real packages.
_SUBPACKAGES = {"torch": ("torch",), "transformers": (), "legacy": ()}

__all__ = [
    "CompatError",
    "Description",
    "ForwardOutput",
    "GenerateOutput",
    "HookCall",
    "HookHandle",
    "InputError",
    "KVCache",
    "Stream",
    "UnsupportedError",
    "Verification",
    "as_inputs",
    "attention_layers",
    "cache_layer",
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
    "hook",
    "language_model",
    "layer_calls",
    "layer_output",
    "load_model",
    "load_tokenizer",
    "probe",
    "rotary",
    "set_cache_layer",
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
            import_module("._probes.installation", __name__).require_libraries(*_SUBPACKAGES.get(name, ()))
        if name in _SUBPACKAGES:
            return import_module("." + name, __name__)
        value = globals()[name] = getattr(import_module("." + _HOMES[name], __name__), name)
        return value


def __dir__() -> "list[str]":
    return sorted({*__all__, *_SUBPACKAGES})
