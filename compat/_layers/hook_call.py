"""What a hook is told of one call of a module, in the same terms on every release."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from .._execution.route import LAYER_CACHE_KEYWORDS
from .._model.signatures import overrides, read_signature
from ..errors import CompatError, InputError, UnsupportedError
from .native_caches import cache_length
from .rotary import given_rotary, rotary_if_any
from .structure import decoder_layers, layer_output

if TYPE_CHECKING:
    from .cache_layers import NativeCache


class Parameters(NamedTuple):
    """Where a module's `forward` takes its arguments."""

    positional: tuple[str, ...]
    cache: str | None

    @staticmethod
    def of(module: nn.Module) -> Parameters:
        signature = read_signature(*overrides(type(module), "forward"))
        return Parameters(
            signature.positional, next((name for name in LAYER_CACHE_KEYWORDS if name in signature.keywords), None)
        )


class Arguments(NamedTuple):
    parameters: Parameters
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def named(self) -> dict[str, Any]:
        return {**dict(zip(self.parameters.positional, self.args)), **self.keywords}

    def hidden_states(self) -> Tensor:
        hidden: Tensor = self.args[0] if self.args else self.keywords[self.parameters.positional[0]]
        return hidden

    def cache_name(self) -> str | None:
        """Some releases pass it under an older name than the signature's."""
        return next(
            (name for name in LAYER_CACHE_KEYWORDS if self.keywords.get(name) is not None), self.parameters.cache
        )

    def cache(self) -> Any:
        return self.named().get(self.cache_name() or "")

    def with_value(self, name: str, value: object) -> Arguments:
        if name in self.keywords or name not in self.parameters.positional[: len(self.args)]:
            return self._replace(keywords={**self.keywords, name: value})
        place = self.parameters.positional.index(name)
        return self._replace(args=(*self.args[:place], value, *self.args[place + 1 :]))


def count_now(cache: Any, layer: int | None) -> int | Tensor | None:
    """How many tokens a cache holds, without waiting for a GPU. None if it keeps no count."""
    try:
        if not hasattr(cache, "get_seq_length"):
            return cache_length(cache if layer is None or cache is None else [cache])
        if hasattr(cache, "transformer_layers") and all(keys.dim() < 4 for keys in cache.key_cache):
            return 0  # the empty cache of Jamba and its kin counts its rows, to 5.0
        count = cache.get_seq_length() if layer is None else cache.get_seq_length(layer)
    except (CompatError, ValueError):  # recurrent state alone
        return None
    return count.clone() if isinstance(count, Tensor) else count


class HookCall:
    """One call of a hooked module. Each field is worked out when it is read.

    Attributes:
        module (nn.Module): The module that is called.
        layer (int): The index of its decoder layer.
    """

    __slots__ = ("_count", "_in_layer", "_in_stack", "_model", "_own", "_pairs", "_result", "layer", "module")

    def __init__(
        self,
        model: nn.Module,
        module: nn.Module,
        layer: int,
        own: Arguments,
        in_layer: Arguments | None,
        in_stack: Arguments | None,
        count: int | Tensor | None,
        result: Any = None,
    ) -> None:
        self.module, self.layer = module, layer
        self._model, self._own, self._in_layer, self._in_stack = model, own, in_layer, in_stack
        self._count, self._result = count, result
        self._pairs: list[Any] | None = None

    @property
    def hidden_states(self) -> Tensor:
        """The module's input."""
        return self._own.hidden_states()

    @property
    def output(self) -> Tensor | None:
        """The hidden states that the module returned. None before it has run."""
        try:
            return None if self._result is None else layer_output(self._result)
        except InputError:
            raise UnsupportedError(f"A {type(self.module).__name__} does not return its hidden states first.") from None

    @property
    def cache(self) -> NativeCache | None:
        """The native cache, for `cache_layer` and `set_cache_layer`. In place of a layer's own tuple, a list has it."""
        if self._pairs is not None:
            return self._pairs
        given = self._around.cache()
        if given is not None and not isinstance(given, (tuple, list, Tensor)):
            return given
        if self._in_layer is not self._own and (given is not None or self._around.named().get("use_cache")):
            raise UnsupportedError("This model's layers return their keys as tuples, which an MLP's hook cannot see.")
        pair = self._pair
        self._pairs = None if pair is None else [*[None] * self.layer, pair]
        return self._pairs

    @property
    def start(self) -> int:
        """The number of tokens before this call, including those that were pruned from the cache."""
        given = {**(self._in_stack.named() if self._in_stack else {}), **self._around.named()}
        firsts = [given[name][..., 0] for name in ("cache_position", "position_ids") if given.get(name) is not None]
        if self._count is None and not firsts:
            raise UnsupportedError("This model's cache keeps no count of its tokens, and the call has no positions.")
        if self._count is not None and not int(self._count):
            return 0
        # A cache that was pruned, or whose window is full, counts too few. The positions go on from the true number.
        return max([int(self._count or 0), *(int(first.max()) for first in firsts)])

    @property
    def position_ids(self) -> Tensor:
        """Each new token's position, as [batch, tokens]. Models with positions in an image have a first axis more."""
        rows, width = self._tokens
        for arguments in filter(None, (self._around, self._in_stack)):
            positions: Tensor | None = arguments.named().get("position_ids")
            if positions is not None:
                return positions.expand(rows, -1) if positions.dim() <= 2 else positions
        if self._in_stack is None:
            raise UnsupportedError("This module takes no positions, and was called apart from its model.")
        start = self.start
        return torch.arange(start, start + width, device=self.hidden_states.device).expand(rows, -1)

    @property
    def position_embeddings(self) -> tuple[Tensor, Tensor] | None:
        """The layer's rotary cosines and sines, each as [batch, tokens, dim]. None if it has none."""
        named = self._around.named()
        found = given_rotary(named, decoder_layers(self._model)[self.layer])
        if found is not None:
            found = found if found[0].dim() > 2 else (found[0][self.position_ids], found[1][self.position_ids])
            cos, sin = (part.expand(self._tokens[0], -1, -1) if part.dim() == 3 else part for part in found)
            return cos, sin
        if any(name.startswith("position_embeddings") and item is not None for name, item in named.items()):
            raise UnsupportedError("This model's position embeddings are not cosines and sines.")
        has_rotary = any("rotary_emb" in module._modules for module in self._model.modules())
        return rotary_if_any(self._model, self.position_ids, self.layer) if has_rotary else None

    @property
    def attention_mask(self) -> Tensor | None:
        """The mask as upstream passes it. Its form depends on the kind of attention, and SDPA may need none."""
        named = self._around.named()
        return named.get("attention_mask", named.get("mask"))

    @property
    def _around(self) -> Arguments:
        """The call that has the cache and the mask: an MLP gets neither."""
        if self._in_layer is None:
            raise UnsupportedError("This MLP was called apart from its layer, so only its input and output are known.")
        return self._in_layer

    @property
    def _tokens(self) -> tuple[int, int]:
        hidden = self._around.hidden_states()
        return hidden.shape[0], hidden.shape[1]

    @property
    def _pair(self) -> object:
        """For a model with tuple caches: what the module is given, or afterwards what it has returned."""
        if self._result is None:
            return self._own.cache()
        place = _place_of_pair(self._result)
        return None if place is None else self._result[place]

    def _replaced_pair(self) -> object:
        return self._pairs[-1] if self._pairs is not None and self._pairs[-1] is not self._pair else None


def arguments_after(call: HookCall, hidden: Tensor | None) -> Arguments | None:
    """What the module gets once a `before` function has run. None if nothing has changed."""
    own, pair = call._own, call._replaced_pair()
    if pair is not None:
        own = own.with_value(own.cache_name() or "", pair)
    if hidden is not None:
        own = own.with_value(own.parameters.positional[0], hidden)
    return None if own is call._own else own


def result_after(call: HookCall, hidden: Tensor | None) -> object:
    """What the module returns once an `after` function has run. None if nothing has changed."""
    result, pair = call._result, call._replaced_pair()
    if isinstance(result, Tensor) or (hidden is None and pair is None):
        return hidden
    if not isinstance(result, (tuple, list)):
        raise UnsupportedError(
            f"This module returns a {type(result).__name__}, whose hidden states cannot be replaced."
        )
    changes = {0: hidden, _place_of_pair(result): pair}
    items = [item if changes.get(place) is None else changes[place] for place, item in enumerate(result)]
    return getattr(result, "_make", type(result))(items)


def _place_of_pair(result: object) -> int | None:
    items = enumerate(result) if isinstance(result, (tuple, list)) else ()
    return next((place for place, item in items if type(item) is tuple and len(item) > 1), None)
