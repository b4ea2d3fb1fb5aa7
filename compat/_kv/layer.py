"""One layer of an attention cache."""

from __future__ import annotations

from typing import Callable, NamedTuple

from torch import Tensor


class Layer(NamedTuple):
    """Tensors of shape [batch, heads, length, dim]. Only an encoder-decoder has the cross-attention pair."""

    keys: Tensor
    values: Tensor
    cross_keys: Tensor | None = None
    cross_values: Tensor | None = None

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        if self.cross_keys is None or self.cross_values is None:
            return self.keys, self.values
        return self.keys, self.values, self.cross_keys, self.cross_values

    def map(self, change: Callable[[Tensor], Tensor]) -> Layer:
        return Layer(*map(change, self.tensors))

    def map_own(self, change: Callable[[Tensor], Tensor]) -> Layer:
        """Change the self-attention pair alone: the other runs over the source, not over the cached tokens."""
        return Layer(change(self.keys), change(self.values), self.cross_keys, self.cross_values)

    def __repr__(self) -> str:
        return f"Layer({', '.join(f'{name}={list(part.shape)}' for name, part in zip(self._fields, self.tensors))})"
