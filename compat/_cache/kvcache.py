"""The public cache."""

from __future__ import annotations

import operator
import os
from typing import Any, Callable, Iterable, Sequence

import torch
from torch import Tensor

from .._execution.executor import run
from .._execution.model_call import Job
from .._execution.stepping import StepRequest
from .._inputs import as_tensor
from .._kv.dynamic_cache import layers_within
from .._kv.layer import Layer
from .._kv.past import Past
from .._kv.state import AttentionState, OpaqueState, pick_rows, write_state
from .._kv.storage import held_bytes
from .._kv.tokens import Tokens
from .._model.wrappers import has_virtual_tokens, unwrap, weight_info
from .._probes.profile import profile_of
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError
from . import files
from .editing import edited
from .importing import past_from_native, past_from_tuples
from .metadata import CacheMetadata, check_geometry, validate_cache


class KVCache:
    """What a model has computed for some tokens. It is a value: no call changes it, so it can be used many times.

    Its tensors are shared between forks and must not be written to. Get one from `compat.forward`, `from_native`
    or `from_tuples`.
    """

    __slots__ = ("_held", "_length", "_metadata", "_returned")

    def __init__(self, past: Past, metadata: CacheMetadata, returned: Any = None) -> None:
        self._held: Past | None = past
        self._length = past.tokens.width  # less than that while a cut is put off
        self._metadata = metadata
        self._returned = returned  # the native cache in the same output, which holds the same tensors

    @property
    def _uncut(self) -> Past:
        if self._held is None:
            raise InputError("This cache was spent by donate=True. Use the cache that that call returned.")
        return self._held

    @property
    def _past(self) -> Past:
        past = self._uncut
        if past.tokens.width != self._length:
            past = self._held = past.keep(self._length)
        return past

    @property
    def length(self) -> int:
        """The number of tokens in each row, padding included."""
        return min(self._length, self._uncut.tokens.width)

    @property
    def batch_size(self) -> int:
        return self._uncut.tokens.batch

    @property
    def nbytes(self) -> int:
        """The memory that its computed tensors keep alive. A view counts the whole of its storage, once."""
        return held_bytes(self._past.tensors())

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer's `keys` and `values`, as [batch, heads, length, dim]. A cache of tokens alone has none."""
        state = self._past.state
        if not isinstance(state, OpaqueState):
            return () if state is None else tuple(state.layers)
        layers = layers_within(state.native)
        if layers is None:
            raise UnsupportedError(
                f"Not every layer of this cache's {type(state.native).__name__} has keys and values."
            )
        return tuple(layers)

    @property
    def input_ids(self) -> Tensor | None:
        """The cached tokens, or None if they are not known."""
        return self._past.tokens.fields.get("input_ids")

    @property
    def attention_mask(self) -> Tensor:
        past = self._past
        return past.tokens.full_mask(past.device)

    def keep(self, length: int) -> KVCache:
        """The first `length` tokens, as views."""
        length = self._count(length, "keep")
        past = self._uncut
        if length and past.media is None and isinstance(past.state, AttentionState) and past.state.can_be_cut_later:
            fork = KVCache(past, self._metadata)
            fork._length = length  # a search may make many forks, and use few
            return fork
        return self._derived(self._past if length == self.length else self._past.keep(length), "keep")

    def drop(self, count: int) -> KVCache:
        """Without the last `count` tokens, as views."""
        return self.keep(self.length - self._count(count, "drop"))

    def repeat(self, times: int) -> KVCache:
        """Each row `times` times in a run. A single row is repeated without a copy."""
        times, batch = _integer(times, "repeat"), self.batch_size
        if times < 1:
            raise InputError(f"repeat needs a count of at least 1, not {times}.")
        if times == 1:
            return self._derived(self._past, "repeat")
        if batch == 1:
            return self._derived(
                self._past.rows(lambda tensor: tensor.expand(times, *tensor.shape[1:]), times), "repeat"
            )
        return self.select([row for row in range(batch) for _ in range(times)])

    def select(self, rows: int | slice | Sequence[int] | Tensor) -> KVCache:
        """The given rows, in the given order: indices, a slice or a boolean mask."""
        batch = self.batch_size
        index = torch.tensor(range(batch)[rows]) if isinstance(rows, slice) else as_tensor(rows, "rows")
        if index.dtype == torch.bool and index.shape == (batch,):
            index = index.long().nonzero()[:, 0]
        if not index.numel() or index.dim() > 1 or index.is_floating_point() or index.dtype == torch.bool:
            raise InputError(f"select needs at least one row, as integers or a mask of {batch} booleans, not {rows}.")
        index = index.long().reshape(-1)
        if int(index.min()) < -batch or int(index.max()) >= batch:
            raise InputError(f"select was given the rows {index.tolist()}, but the cache's batch size is {batch}.")
        return self._rows(torch.where(index < 0, index + batch, index))

    def to(self, *targets: Any, device: Any = None, dtype: torch.dtype | None = None) -> KVCache:
        """On another device, in another floating-point dtype, or both."""
        for target in targets:
            device, dtype = (device, target) if isinstance(target, torch.dtype) else (target, dtype)
        if dtype is not None and not dtype.is_floating_point:
            raise InputError(f"A cache holds floating-point numbers, so it cannot be converted to {dtype}.")

        def moved(tensor: Tensor) -> Tensor:
            own_dtype = dtype if dtype is not None and tensor.is_floating_point() else tensor.dtype
            return tensor.to(tensor.device if device is None else device, own_dtype)

        return KVCache(self._past.map(moved), self._metadata._replace(dtype=dtype or self._metadata.dtype))

    @classmethod
    def from_native(cls, native: Any, model: Any, *, input_ids: Any = None, attention_mask: Any = None) -> KVCache:
        """From a cache that `model` returned. `native` is never updated, and later changes to it do not reach this."""
        profile = profile_of(unwrap(model))
        past = past_from_native(native, profile, input_ids, attention_mask)
        check_geometry(past, profile)
        return cls(past, CacheMetadata.of(profile, _dtype_of(past))._replace(mask_assumed=attention_mask is None))

    @classmethod
    def from_tuples(
        cls, pairs: Iterable[Sequence[Tensor]], *, input_ids: Any = None, attention_mask: Any = None
    ) -> KVCache:
        """From `(keys, values)` for each layer; an encoder-decoder's layers add the cross-attention pair."""
        past = past_from_tuples(pairs, input_ids, attention_mask)
        return cls(past, CacheMetadata(dtype=_dtype_of(past), mask_assumed=attention_mask is None))

    def to_native(self, model: Any) -> Any:
        """A new cache of the kind that `model` takes on this release, which the model is free to change."""
        inner = unwrap(model)
        profile = profile_of(inner)
        past, route = (
            validate_cache(self._past, self._metadata, profile, weight_info(inner, profile.embedding_path).dtype),
            profile.route,
        )
        if not self.length:
            return None
        if isinstance(past.state, AttentionState) and past.state.pruned:
            raise UnsupportedError(
                "A native cache would lose a pruned cache's positions. Use to_tuples and position_ids."
            )
        if model is not inner and has_virtual_tokens(model):
            raise UnsupportedError("A prompt-learning adapter brings a prefix of its own, which no native cache holds.")
        if route.caches and (past.pending is not None or (past.state is None and past.tokens.fields)):
            past = _computed(Job(model, inner.config, route, width_limit=profile.position_limit), past)
        layout = (route.plain or route).layout
        if past.state is None or not route.caches or (layout is None and isinstance(past.state, AttentionState)):
            raise UnsupportedError(f"{profile.name} has no native cache for these tokens with {versions}.")
        return write_state(past.state, layout)

    def to_tuples(self) -> tuple[tuple[Tensor, ...], ...]:
        """The form that `from_tuples` takes."""
        waiting = self.length - self._past.computed
        if waiting:
            raise UnsupportedError(
                f"The last {waiting} tokens from generate are not computed yet. Use drop({waiting}), or to_native."
            )
        return tuple(layer.tensors for layer in self._plain("to_tuples").layers) if self.length else ()

    def map(self, change: Callable[..., Any]) -> KVCache:
        """Edit each layer with `change(keys, values)`, which gives the new pair and may leave columns out.

        It may also take the layer's index third, or one tensor at a time. `length` and later positions stay as they
        were, but the result no longer knows its tokens.
        """
        return KVCache(edited(self._past, self._plain("map"), change), self._metadata)

    def clone(self) -> KVCache:
        """With compact tensors of its own, so that the storage behind a view can be freed."""
        return KVCache(
            self._past.map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format)), self._metadata
        )

    def detach(self) -> KVCache:
        """The same tensors, without their gradients' graph."""
        return KVCache(self._past.map(torch.detach), self._metadata)

    def save(self, path: str | os.PathLike[str], *, model_id: str | None = None) -> None:
        """Write a safetensors file, atomically. `model_id` is any name for the weights, which `load` can check."""
        files.save(path, self._past, self._metadata, model_id)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, model_id: str | None = None) -> KVCache:
        """Read a file that any release saved, onto the CPU."""
        return cls(*files.load(path, model_id))

    def __repr__(self) -> str:
        if self._held is None:
            return "KVCache(spent)"
        state = self._held.state
        if isinstance(state, AttentionState):
            keys = state.layers[0].keys
            content = f"layers={len(state.layers)}, {str(keys.dtype).split('.')[-1]} on {keys.device}"
        else:
            content = "tokens alone" if state is None else type(state.native).__name__
        size = f"{self.nbytes / 1e6:.1f} MB" if self.nbytes >= 1e6 else f"{self.nbytes / 1e3:.1f} kB"
        return f"KVCache(length={self.length}, batch_size={self.batch_size}, {content}, {size})"

    def __copy__(self) -> KVCache:
        return KVCache(self._past, self._metadata)

    def _rows(self, index: Tensor) -> KVCache:
        return self._derived(self._past.rows(pick_rows(index), len(index)), "select")

    def _with_mask(self, mask: Tensor | None) -> KVCache:
        """A cache that came without a mask takes this one."""
        past = self._past
        if not self._metadata.mask_assumed:
            return self
        return KVCache(
            past._replace(tokens=past.tokens._replace(mask=mask)), self._metadata._replace(mask_assumed=False)
        )

    def _spend(self, past: Past) -> Past:
        """Let go of every reference to the tensors but that of the returned past."""
        if hasattr(self._returned, "__dict__"):
            vars(self._returned).clear()
        self._held = self._returned = None
        return (
            past._replace(state=past.state._replace(layers=list(past.state.layers)))
            if isinstance(past.state, AttentionState)
            else past
        )

    def _plain(self, action: str) -> AttentionState:
        state = self._past.state and self._past.state.plain(self._past.computed)
        if state is None:
            raise UnsupportedError(
                f"{action} needs every token's keys and values and nothing else, unlike this {self!r}. "
                "For a model with a sliding window, make the cache with rollback=True."
            )
        return state

    def _count(self, value: int, action: str) -> int:
        count = _integer(value, action)
        if not 0 <= count <= self.length:
            raise InputError(f"{action} needs a count from 0 to the cache's length of {self.length}, not {count}.")
        return count

    def _derived(self, past: Past, action: str) -> KVCache:
        if past.state is None and past.tokens.width and not past.tokens.fields:
            raise UnsupportedError(
                f"{action} cannot be exact here, since it would cut through an image, an edit, a sliding window or "
                "recurrent state, and the cache does not know the tokens to compute again."
            )
        return KVCache(past, self._metadata)


def _computed(job: Job, past: Past) -> Past:
    """With the state of every token."""
    if past.pending is not None:
        return run(job, past.keep(past.computed), StepRequest(past.pending, last_rows=1)).past
    start = Past(Tokens.empty(past.tokens.batch), source=past.source)
    return run(job, start, StepRequest(past.tokens, last_rows=1, media=past.media)).past


def _integer(value: int, action: str) -> int:
    if not hasattr(value, "__index__"):
        raise InputError(f"{action} needs an integer, not {value!r}.")
    return operator.index(value)


def _dtype_of(past: Past) -> torch.dtype | None:
    return past.state.layers[0].values.dtype if isinstance(past.state, AttentionState) else None
