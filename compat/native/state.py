"""What a model computed for the tokens so far."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Union

import torch
from torch import Tensor

from . import trees
from .layer import Layer
from .layouts import Layout


class Attention(NamedTuple):
    """Every token's keys and values, in no release's layout. It can be cut and rearranged."""

    layers: list[Layer]

    def tensors(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in layer.tensors]

    def map(self, change: Callable[[Tensor], Tensor]) -> Attention:
        return Attention([layer.map(change) for layer in self.layers])

    def keep(self, length: int) -> Attention:
        return Attention([layer.map_own(lambda tensor: tensor.narrow(2, 0, length)) for layer in self.layers])

    def take(self, rows: Tensor, columns: Tensor) -> Attention:
        """The tokens at `columns[i]` of each row `rows[i]`."""

        def gather(tensor: Tensor) -> Tensor:
            index = columns.to(tensor.device)[:, None, :, None]
            return tensor.gather(2, index.expand(-1, tensor.shape[1], -1, tensor.shape[3]))

        return Attention([layer.map_own(gather) for layer in self.map(pick_rows(rows)).layers])


class Opaque(NamedTuple):
    """A native cache that compat can only copy and hand back."""

    native: Any

    def tensors(self) -> list[Tensor]:
        return trees.tensors(self.native)

    def map(self, change: Callable[[Tensor], Tensor]) -> Opaque:
        return Opaque(trees.map_tensors(self.native, change))


State = Union[Attention, Opaque]


def pick_rows(rows: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.index_select(0, rows.to(tensor.device))


def read_state(native: Any, layout: Layout | None, batch: int, length: int) -> State | None:
    """The state in a cache that a model returned, or None if it does not hold the `length` tokens it should."""
    if native is None:
        return None
    if layout is None:
        return Opaque(trees.copy_containers(native))
    layers = layout.read(native, batch)
    if not layers or any(layer.keys.shape[2] != length for layer in layers):
        return None
    return Attention(layers)


def write_state(state: State, layout: Layout | None, in_place: bool) -> Any:
    """A native cache that the model may change as it likes; `in_place` says that it writes into tensors."""
    if isinstance(state, Opaque):
        return trees.map_tensors(state.native, torch.clone) if in_place else trees.copy_containers(state.native)
    assert layout is not None
    return layout.write(state.layers)
