"""Everything that a continuation needs to know of what came before."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch import Tensor

from .state import Attention, State
from .tokens import Padding, Tokens


class Source(NamedTuple):
    """An encoder's input, and its output once it has run."""

    tokens: Tokens
    states: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor], batch: int) -> Source:
        states = None if self.states is None else change(self.states)
        return Source(self.tokens.map(change, batch, self.tokens.width), states)


class Past(NamedTuple):
    tokens: Tokens
    state: State | None = None  # None: the tokens must be computed again
    source: Source | None = None
    pending: Tokens | None = None  # the last of `tokens`, which the state does not hold yet

    @property
    def computed(self) -> int:
        """The number of tokens that the state stands for."""
        return self.tokens.width - (0 if self.pending is None else self.pending.width)

    @property
    def device(self) -> torch.device:
        if self.tokens.fields:
            return self.tokens.device
        return next((tensor.device for tensor in self.tensors()), torch.device("cpu"))

    def tensors(self) -> list[Tensor]:
        """The computed tensors, without the tokens."""
        found = [] if self.state is None else self.state.tensors()
        return found if self.source is None or self.source.states is None else [*found, self.source.states]

    def rows(self, change: Callable[[Tensor], Tensor], batch: int) -> Past:
        """Rearrange the batch. Opaque state has no known batch axis, so it is left behind."""
        return Past(
            self.tokens.map(change, batch, self.tokens.width),
            self.state.map(change) if isinstance(self.state, Attention) else None,
            None if self.source is None else self.source.map(change, batch),
            None if self.pending is None else self.pending.map(change, batch, self.pending.width),
        )

    def keep(self, length: int) -> Past:
        """The first `length` tokens. Opaque state cannot be cut, so it is left behind."""
        if length >= self.computed:
            pending = (
                self.pending.columns(0, length - self.computed) if self.pending and length > self.computed else None
            )
            return Past(self.tokens.columns(0, length), self.state, self.source, pending)
        state = self.state.keep(length) if length and isinstance(self.state, Attention) else None
        return Past(self.tokens.columns(0, length), state, self.source)

    def rearranged(self, columns: Tensor) -> Past:
        """With the padding of each row moved, so that its tokens come from `columns`."""
        rows = torch.arange(self.tokens.batch, device=columns.device)
        state = self.state.take(rows, columns) if isinstance(self.state, Attention) else None
        return Past(self.tokens.take(rows, columns), state, self.source)

    def ended_with(self, ending: Tokens, held: int) -> Past:
        """The last `held` tokens start `ending`, though its mask may turn some into padding. The rest is pending."""
        tokens = self.tokens.columns(0, self.tokens.width - held).join(ending)
        # Padding that was fed as tokens can be masked out of keys and values, but not out of other state.
        is_spoilt = ending.columns(0, held).mask is not None and not isinstance(self.state, Attention)
        if self.state is None or is_spoilt:
            return Past(tokens, None, self.source)
        return Past(
            tokens, self.state, self.source, ending.columns(held, ending.width) if held < ending.width else None
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> Past:
        """Apply a change that keeps every shape."""
        rest = self._replace(state=None).rows(change, self.tokens.batch)
        return rest._replace(state=None if self.state is None else self.state.map(change))


def packed(tokens: Tokens, pad_id: int) -> Tokens:
    """The real tokens first in each row, and no column of padding alone."""
    if tokens.padding is Padding.NONE:
        return tokens
    rows = torch.arange(tokens.batch, device=tokens.device)
    return tokens.take(rows, tokens.real_first(tokens.device)[:, : max(tokens.counts())]).filled(pad_id)
