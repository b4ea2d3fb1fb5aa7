"""The public cache."""

from __future__ import annotations

import operator
import os
from typing import Any, Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from .._inputs import IdsLike, as_tensor
from .._kv.dynamic_cache import layers_within
from .._kv.layer import Layer
from .._kv.past import Past
from .._kv.state import AttentionState, OpaqueState
from .._kv.storage import held_bytes
from .._probes.inspection import inspect_model
from ..errors import InputError, UnsupportedError
from . import files
from .editing import edited
from .exporting import native_cache
from .importing import past_from_native, past_from_tuples
from .metadata import CacheMetadata, check_geometry


class KVCache:
    """What a model has computed for some tokens. No call changes it, so it can be used many times.

    Its tensors are shared between forks and must not be written to. Get one from `forward`, `generate`, `from_native`
    or `from_tuples`.
    """

    __slots__ = ("_held", "_length", "_metadata", "_returned")

    def __init__(self, past: Past, metadata: CacheMetadata, returned: object = None) -> None:
        self._held: Past | None = past
        self._length = past.tokens.width  # less than that while a cut is deferred
        self._metadata = metadata
        self._returned = returned  # the native cache in the same output, which holds the same tensors

    @property
    def _uncut(self) -> Past:
        if self._held is None:
            raise InputError("This cache was given up by donate=True. Use the cache that that call returned.")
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
        """The number of rows."""
        return self._uncut.tokens.batch

    @property
    def nbytes(self) -> int:
        """The memory that its computed tensors keep alive. A view counts the whole of its storage, once."""
        return held_bytes(self._past.tensors())

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer's `keys` and `values`, as [batch, heads, length, dim]. A cache of tokens alone has none.

        Raises:
            UnsupportedError: Some layer holds other state, such as that of a recurrent model.
        """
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
        ids = self._past.tokens.fields.get("input_ids")
        return None if ids is None else ids.clone()

    @property
    def attention_mask(self) -> Tensor:
        """The mask of the cached tokens, as [batch, length]."""
        past = self._past
        return past.tokens.full_mask(past.device).clone()

    def keep(self, length: int) -> KVCache:
        """Cut the cache down to its first tokens.

        Args:
            length: How many to keep.

        Returns:
            A cache of views, or of the tokens alone if the state cannot be cut.

        Raises:
            InputError: `length` is not an integer from 0 to the cache's length.
            UnsupportedError: The state cannot be cut, and the tokens are unknown.
        """
        length = self._count(length, "keep")
        past = self._uncut
        if length and past.media is None and isinstance(past.state, AttentionState) and past.state.can_be_cut_later:
            fork = KVCache(past, self._metadata)
            fork._length = length  # a search may make many forks, and use few
            return fork
        return KVCache(self._past.drop(self.length - length), self._metadata)

    def drop(self, count: int) -> KVCache:
        """Remove the last tokens.

        Args:
            count: How many to remove.

        Returns:
            The same as `keep(length - count)`.

        Raises:
            InputError: `count` is not an integer from 0 to the cache's length.
            UnsupportedError: The state cannot be cut, and the tokens are unknown.
        """
        return self.keep(self.length - self._count(count, "drop"))

    def repeat(self, times: int) -> KVCache:
        """Repeat each row in succession, as `repeat_interleave` does.

        Args:
            times: How often each row appears.

        Returns:
            A cache with `times` as many rows. A single row is not copied.

        Raises:
            InputError: `times` is not an integer of at least 1.
            UnsupportedError: The state's rows cannot be told apart, and the tokens are unknown.
        """
        times = _integer(times, "repeat")
        if times < 1:
            raise InputError(f"repeat needs a count of at least 1, not {times}.")
        return KVCache(self._past.repeat(times), self._metadata)

    def select(self, rows: int | slice | Sequence[int] | Tensor) -> KVCache:
        """Pick rows.

        Args:
            rows: Indices in the order wanted, a slice or a boolean mask.

        Returns:
            A cache with copies of those rows.

        Raises:
            InputError: No row is picked, or an index is out of range.
            UnsupportedError: The state's rows cannot be told apart, and the tokens are unknown.
        """
        batch = self.batch_size
        index = torch.tensor(range(batch)[rows]) if isinstance(rows, slice) else as_tensor(rows, "rows")
        if index.dtype == torch.bool and index.shape == (batch,):
            index = index.long().nonzero()[:, 0]
        if not index.numel() or index.dim() > 1 or index.is_floating_point() or index.dtype == torch.bool:
            raise InputError(f"select needs at least one row, as integers or a mask of {batch} booleans, not {rows}.")
        index = index.long().reshape(-1)
        if int(index.min()) < -batch or int(index.max()) >= batch:
            raise InputError(f"select was given the rows {index.tolist()}, but the cache's batch size is {batch}.")
        return KVCache(self._past.select(torch.where(index < 0, index + batch, index)), self._metadata)

    def to(
        self,
        *targets: torch.device | torch.dtype | str | int,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> KVCache:
        """Move the cache to a device, convert it to a dtype, or both.

        Args:
            *targets: A device, a dtype or both, as for `Tensor.to`.
            device: The device, as a keyword.
            dtype: The dtype, as a keyword.

        Returns:
            The moved or converted cache.

        Raises:
            InputError: The dtype is not a floating-point one.
        """
        for target in targets:
            device, dtype = (device, target) if isinstance(target, torch.dtype) else (target, dtype)
        if dtype is not None and not dtype.is_floating_point:
            raise InputError(f"A cache holds floating-point numbers, so it cannot be converted to {dtype}.")

        def moved(tensor: Tensor) -> Tensor:
            own_dtype = dtype if dtype is not None and tensor.is_floating_point() else tensor.dtype
            return tensor.to(tensor.device if device is None else device, own_dtype)

        return KVCache(self._past.map(moved), self._metadata._replace(dtype=dtype or self._metadata.dtype))

    @classmethod
    def from_native(
        cls,
        native: object,
        model: nn.Module,
        *,
        input_ids: IdsLike | None = None,
        attention_mask: IdsLike | None = None,
    ) -> KVCache:
        """Import a cache that a model returned.

        Args:
            native: That cache. It is never updated, and later changes to it do not affect the result.
            model: The model that it is for.
            input_ids: The cached tokens. With them, compat can compute the state again where it must.
            attention_mask: Their mask. Without it, the next call's mask may supply it.

        Returns:
            The imported cache.

        Raises:
            InputError: `native` does not fit the model, or the ids or the mask do not fit `native`.
        """
        inspection = inspect_model(model)
        past = past_from_native(native, inspection.profile, input_ids, attention_mask)
        check_geometry(past, inspection.profile)
        return cls(past, CacheMetadata.of(inspection, _dtype_of(past))._replace(mask_assumed=attention_mask is None))

    @classmethod
    def from_tuples(
        cls,
        pairs: Iterable[Sequence[Tensor]],
        *,
        input_ids: IdsLike | None = None,
        attention_mask: IdsLike | None = None,
    ) -> KVCache:
        """Make a cache from bare tensors, without copying them. Gradients reach them.

        Args:
            pairs: `(keys, values)` for each layer, as [batch, heads, length, dim]. An encoder-decoder's layers add the
                cross-attention pair.
            input_ids: As for `from_native`.
            attention_mask: As for `from_native`.

        Returns:
            The cache.

        Raises:
            InputError: There is no layer, or the shapes do not agree.
        """
        past = past_from_tuples(pairs, input_ids, attention_mask)
        return cls(past, CacheMetadata(dtype=_dtype_of(past), mask_assumed=attention_mask is None))

    def to_native(self, model: nn.Module) -> Any:
        """Convert to the kind of cache that a model takes on this release.

        Args:
            model: A transformers model, wrapped or not.

        Returns:
            A new native cache, which the model is free to change. None for a cache of no tokens.

        Raises:
            InputError: The cache does not fit the model.
            UnsupportedError: No native cache can hold this one, as when it was pruned.
        """
        return native_cache(self._past, self._metadata, model)

    def to_tuples(self) -> tuple[tuple[Tensor, ...], ...]:
        """Convert to the form that `from_tuples` takes.

        Returns:
            The cache's own tensors, in a tuple for each layer.

        Raises:
            UnsupportedError: The cache does not hold plain keys and values for every token.
        """
        waiting = self.length - self._past.computed
        if waiting:
            raise UnsupportedError(
                f"The last {waiting} tokens from generate are not computed yet. Use drop({waiting}), or to_native."
            )
        return tuple(layer.tensors for layer in self._plain("to_tuples").layers) if self.length else ()

    def map(self, change: Callable[..., Any]) -> KVCache:
        """Edit each layer's keys and values.

        Args:
            change: A function of `(keys, values)` or `(keys, values, layer_index)` that gives the new pair, or a
                function of one tensor. It may leave columns out, equally many in every layer.

        Returns:
            The edited cache. Its `length` and later positions are as they were, but it no longer knows its tokens.

        Raises:
            InputError: `change` altered something other than values and length.
            UnsupportedError: The cache does not hold plain keys and values, or columns were left out of a padded one.
        """
        return KVCache(edited(self._past, self._plain("map"), change), self._metadata)

    def clone(self) -> KVCache:
        """Copy the tensors, so that the storage behind a view can be freed.

        Returns:
            A cache with compact tensors of its own.
        """
        return KVCache(
            self._past.map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format)), self._metadata
        )

    def detach(self) -> KVCache:
        """Detach the tensors from the graph of their gradients.

        Returns:
            A cache that shares this one's storage.
        """
        return KVCache(self._past.map(torch.detach), self._metadata)

    def save(self, path: str | os.PathLike[str], *, model_id: str | None = None) -> None:
        """Write a safetensors file, atomically.

        Args:
            path: The file, in a folder that exists.
            model_id: Any name for the weights, which `load` can check.

        Raises:
            InputError: `path` is a folder, or its folder does not exist.
            OSError: The write failed. A file that was there is left as it was.
            UnsupportedError: safetensors is missing, or the state cannot be stored and the tokens are unknown.
        """
        files.save(path, self._past, self._metadata, model_id)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, model_id: str | None = None) -> KVCache:
        """Read a file that was saved on any release.

        Args:
            path: The file.
            model_id: If given, it must be the one that the file was saved with.

        Returns:
            The cache, on the CPU.

        Raises:
            InputError: The file is missing, damaged, not a cache, or for another `model_id`.
            UnsupportedError: The file has a newer format, or only state that this release cannot use.
        """
        return cls(*files.load(path, model_id))

    def __repr__(self) -> str:
        if self._held is None:
            return "KVCache(donated)"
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


def _integer(value: int, action: str) -> int:
    if not hasattr(value, "__index__"):
        raise InputError(f"{action} needs an integer, not {value!r}.")
    return operator.index(value)


def _dtype_of(past: Past) -> torch.dtype | None:
    return past.state.layers[0].values.dtype if isinstance(past.state, AttentionState) else None
