"""Running a model one layer at a time, with the arguments that the model itself gives each layer."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, NamedTuple

import torch
from torch import Tensor, nn

from .._execution.route import CACHE_KEYWORDS
from .._inputs import InputsLike, moved_in_place, named_inputs
from .._model.shallow_clone import shallow_clone
from .._model.signatures import overrides, read_signature
from .._model.wrappers import has_invocation_tokens, has_virtual_tokens, unwrap, weight_info
from ..errors import InputError, UnsupportedError
from .structure import decoder_layers, language_model, layer_output

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def layer_calls(
    model: nn.Module, inputs: InputsLike | None = None, **kwargs: object
) -> tuple[Tensor, list[Callable[[Tensor], Tensor]]]:
    """Prepare to run the decoder layers one at a time, without a cache. No layer runs here.

    Args:
        model: A transformers model, wrapped or not.
        inputs: Ids, or a mapping such as `encode` gives.
        **kwargs: The model's other keywords, such as `attention_mask` or `pixel_values`.

    Returns:
        The first layer's input, and for each layer a function from hidden states to hidden states. Each calls the
        module that is at its index then, on that module's device, with that layer's own mask and rotary embeddings.

    Raises:
        InputError: An argument is wrong.
        UnsupportedError: The model passes more than hidden states from layer to layer, or changes them in between.
    """
    inner = unwrap(model)
    if has_virtual_tokens(model) or has_invocation_tokens(model):
        raise UnsupportedError("This adapter works on the whole model's call, so its layers cannot run apart.")
    named = named_inputs(inputs, **kwargs)
    signature = read_signature(*overrides(type(inner), "forward"))
    known = signature.keywords | ({"attention_mask"} if signature.is_open else set())
    unknown = sorted(name for name in named if name not in known or name in (*CACHE_KEYWORDS, "use_cache"))
    if unknown:
        raise InputError(f"layer_calls takes the inputs that {signature.name} names, and no cache: not {unknown}.")
    moved_in_place(named, weight_info(inner).device)
    hidden, recorded = record_layer_arguments(inner, inner, named)
    return hidden, [
        partial(_replay, inner, index, own, hidden.shape, hidden.dtype) for index, own in enumerate(recorded)
    ]


class LayerArguments(NamedTuple):
    """Without the hidden states."""

    args: tuple[object, ...]
    keywords: dict[str, Any]
    hidden_keyword: str | None  # None if the hidden states go first among `args`


class _Recorded(Exception):
    """The text stack has returned, so the head need not run."""


class _NotAChain(Exception):
    """A layer got something other than the previous layer's hidden states."""


_OTHER_OUTPUT = object()


def record_layer_arguments(
    model: PreTrainedModel, part: nn.Module, inputs: Mapping[str, object]
) -> tuple[Tensor, list[LayerArguments]]:
    """Call a clone of `part`, which is `model` or its text stack. Its layers only note what they are given."""
    signature = read_signature(*overrides(type(part), "forward"))
    switches = {"use_cache": False} if "use_cache" in signature.keywords or signature.is_open else {}
    failures = []
    for size in range(4):  # a layer returns a tensor, or a tuple of some size
        clone = shallow_clone(part, training=False)
        recorder = _Recorder(list(decoder_layers(clone)), size)
        if language_model(clone) is not clone:
            language_model(clone).register_forward_hook(_skip_the_head)
        try:
            with torch.no_grad(), suppress(_Recorded):
                clone(**inputs, **switches)
        except Exception as error:
            if not recorder.arguments:  # it is about the caller's input, and not about what a layer returned
                raise
            failures.append(error)
            continue
        if [*map(type, clone.modules())] != [*map(type, shallow_clone(part).modules())]:
            raise UnsupportedError(f"{type(model).__name__} replaces its own modules for this input.")
        if recorder.first is not None and len(recorder.arguments) == len(decoder_layers(model)):
            return recorder.first, recorder.arguments
    raise UnsupportedError(
        f"The layers of {type(model).__name__} cannot run apart: it passes more than hidden states between them, "
        "changes those in between, or does not call each layer once."
    ) from (failures[0] if failures else None)


def _skip_the_head(*_: object) -> None:
    raise _Recorded


class _Recorder:
    def __init__(self, layers: list[nn.Module], output_size: int) -> None:
        self._layers, self._output_size = layers, output_size
        self.arguments: list[LayerArguments] = []
        self.first: Tensor | None = None
        self._returned: Tensor | None = None
        for layer in layers:
            vars(layer).update(forward=partial(self._record, layer), _forward_hooks={}, _forward_pre_hooks={})

    def _record(self, layer: nn.Module, *args: object, **keywords: object) -> object:
        name = None if args else next(name for name in ("hidden_states", *keywords) if name in keywords)
        hidden = args[0] if name is None else keywords.pop(name)
        is_in_order = self._layers[len(self.arguments) :][:1] == [layer]
        self.arguments.append(LayerArguments(args[1:], keywords, name))
        others = list(_leaves((args[1:], keywords)))
        if not isinstance(hidden, Tensor) or not is_in_order or any(item is _OTHER_OUTPUT for item in others):
            raise _NotAChain
        if self.first is None:
            self.first = hidden
        elif hidden is not self._returned or not torch.equal(hidden, self.first) or any(x is hidden for x in others):
            raise _NotAChain
        self._returned = hidden.clone()
        return (self._returned, *[_OTHER_OUTPUT] * (self._output_size - 1)) if self._output_size else self._returned


def _leaves(node: object) -> Iterator[object]:
    if isinstance(node, (tuple, list, dict)):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _leaves(item)
    else:
        yield node


def _replay(
    model: PreTrainedModel, index: int, own: LayerArguments, shape: torch.Size, dtype: torch.dtype, hidden: Tensor
) -> Tensor:
    if not isinstance(hidden, Tensor) or hidden.shape != shape:
        found = list(hidden.shape) if isinstance(hidden, Tensor) else type(hidden).__name__
        raise InputError(f"This call's mask and positions are for hidden states of shape {list(shape)}, not {found}.")
    layer = decoder_layers(model)[index]
    device = next((item.device for item in layer.parameters() if item.device.type != "meta"), hidden.device)

    def moved(node: Any) -> Any:
        if type(node) in (tuple, list):
            return type(node)(map(moved, node))
        if not isinstance(node, Tensor):
            return node
        if node.dtype != dtype or dtype == hidden.dtype:
            return node.to(device)
        return node.to(device, hidden.dtype).clamp(min=torch.finfo(hidden.dtype).min)  # a mask must stay finite

    args, keywords = moved(own.args), {name: moved(item) for name, item in own.keywords.items()}
    if own.hidden_keyword is None:
        return layer_output(layer(hidden.to(device), *args, **keywords))
    return layer_output(layer(**{own.hidden_keyword: hidden.to(device)}, **keywords))
