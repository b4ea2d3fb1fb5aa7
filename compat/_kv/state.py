"""What a model computed for the tokens so far."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple, Sequence, Union

import torch
from torch import Tensor

from . import trees
from .dynamic_cache import layers_within
from .layer import Layer
from .layouts import Layout


class AttentionState(NamedTuple):
    """Keys and values, in no release's layout. They can be cut and rearranged."""

    layers: Sequence[Layer]
    pruned: int = 0  # tokens that still count towards positions, but whose columns were removed from the first layer
    edited_to: int = 0  # among these first tokens, a column no longer stands for one token

    def tensors(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in layer.tensors]

    def map(self, change: Callable[[Tensor], Tensor]) -> AttentionState:
        return self._replace(layers=[layer.map(change) for layer in self.layers])

    def rows(self, change: Callable[[Tensor], Tensor], old: int, new: int) -> AttentionState:
        return self.map(change)

    @property
    def can_be_cut_later(self) -> bool:
        """Any cut is exact, and its views are the same whether or not gradients are on by then."""
        for keys, values, _, _ in self.layers:
            if keys.requires_grad or values.requires_grad:
                return False
        return not self.edited_to

    def keep(self, length: int, of: int) -> AttentionState | None:
        if length < self.edited_to:
            return None
        layers = []
        for keys, values, cross_keys, cross_values in self.layers:
            held = keys.shape[2] - (of - length)  # a hook may have pruned each layer to a length of its own
            layers.append(Layer(keys.narrow(2, 0, held), values.narrow(2, 0, held), cross_keys, cross_values))
        return AttentionState(layers, self.pruned, self.edited_to)

    def take(self, rows: Tensor, columns: Tensor) -> AttentionState:
        """The tokens at `columns[i]` of each row `rows[i]`."""

        def gather(tensor: Tensor) -> Tensor:
            index = columns.to(tensor.device)[:, None, :, None]
            return tensor.gather(2, index.expand(-1, tensor.shape[1], -1, tensor.shape[3]))

        return AttentionState([layer.map_own(gather) for layer in self.map(pick_rows(rows)).layers])

    def plain(self, length: int) -> AttentionState | None:
        return self


class TensorAxes(NamedTuple):
    """The axes that a probe found for one role in a cache. For an integer, axis 0 means that it equals that size."""

    batch_axis: int | None = None
    length_axis: int | None = None
    is_fixed: bool = False  # further tokens leave it alone
    is_written: bool = True  # the model writes into it


class _UnknownAxes(Exception):
    """The cache holds a tensor whose axes are not known."""


class OpaqueState(NamedTuple):
    """A native cache of any structure, and what is known of its parts."""

    native: Any
    axes: Mapping[trees.Role, TensorAxes] | None  # None for a kind of cache that the caller chose, and no twin has used
    pruned: int = 0  # as for `AttentionState`, by the cache's own count
    edited_to: int = 0

    def tensors(self) -> list[Tensor]:
        return trees.tensors(self.native)

    def map(self, change: Callable[[Tensor], Tensor]) -> OpaqueState:
        return self._replace(native=trees.map_tensors(self.native, change))

    def rows(self, change: Callable[[Tensor], Tensor], old: int, new: int) -> OpaqueState | None:
        def rearrange(role_axes: TensorAxes, leaf: Any) -> Any:
            axis = role_axes.batch_axis
            if axis is None or not isinstance(leaf, Tensor):
                return leaf if axis is None else new
            if leaf.shape[axis] != old:
                raise _UnknownAxes
            if not axis:
                return change(leaf)
            return change(leaf.transpose(0, axis)).transpose(0, axis).contiguous()  # Mamba 2 takes views of it

        return self._changed(rearrange)

    def keep(self, length: int, of: int) -> OpaqueState | None:
        """None where a token cannot be taken out again: recurrent state, or a window that has moved on."""

        def cut(role_axes: TensorAxes, leaf: Any) -> Any:
            axis = role_axes.length_axis
            if axis is None and role_axes.is_fixed:
                return leaf
            if axis is not None and not getattr(leaf, "shape", ()):
                return leaf - (of - length)
            if axis is None or leaf.shape[axis] != of:
                raise _UnknownAxes
            return leaf.narrow(axis, 0, length)

        return None if length < self.edited_to else self._changed(cut)

    def plain(self, length: int) -> AttentionState | None:
        """The same as keys and values, if it holds every token's and nothing else."""
        layers = layers_within(self.native, strictly=True)
        return AttentionState(layers) if layers and all(layer.keys.shape[2] == length for layer in layers) else None

    def writable_copy(self) -> Any:
        """A native cache that the model may change. Only what it writes into is copied."""
        axes, unknown = self.axes or {}, TensorAxes()

        def own(role: trees.Role, leaf: Any) -> Any:
            return leaf.clone() if role[2] >= 0 and axes.get(role, unknown).is_written else leaf

        return trees.map_leaves(self.native, own)

    def _changed(self, change: Callable[[TensorAxes, Any], Any]) -> OpaqueState | None:
        axes = self.axes or {}

        def apply(role: trees.Role, leaf: Any) -> Any:
            if role not in axes:
                raise _UnknownAxes
            return change(axes[role], leaf)

        try:
            return self._replace(native=trees.map_leaves(self.native, apply))
        except _UnknownAxes:
            return None


State = Union[AttentionState, OpaqueState]


def pick_rows(rows: Tensor) -> Callable[[Tensor], Tensor]:
    def pick(tensor: Tensor) -> Tensor:
        return torch.index_select(tensor, 0, rows.to(tensor.device))

    return pick


def write_state(state: State, layout: Layout | None) -> Any:
    """A native cache that the model may change as it likes."""
    if isinstance(state, OpaqueState):
        return state.writable_copy()
    assert layout is not None
    return layout.write(state.layers)
