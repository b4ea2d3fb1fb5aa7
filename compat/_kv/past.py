"""Everything that a continuation needs to know of what came before."""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

import torch
from torch import Tensor

from ..errors import UnsupportedError
from .media import Media
from .state import AttentionState, State, pick_rows
from .tokens import Padding, Tokens


class EncoderInput(NamedTuple):
    """An encoder's input, and its output once it has run."""

    tokens: Tokens  # of no width if the input is not text
    states: Tensor | None = None
    signal: Mapping[str, Tensor] = {}  # the input if it is not text, such as `input_features`

    def map(self, change: Callable[[Tensor], Tensor], batch: int) -> EncoderInput:
        states = None if self.states is None else change(self.states)
        signal = {name: change(item) for name, item in self.signal.items()}
        return EncoderInput(self.tokens.map(change, batch, self.tokens.width), states, signal)


class Past(NamedTuple):
    tokens: Tokens
    state: State | None = None  # None: the tokens must be computed again
    source: EncoderInput | None = None
    pending: Tokens | None = None  # the last of `tokens`, which the state does not hold yet
    media: Media | None = None

    @property
    def computed(self) -> int:
        """The number of tokens that the state holds."""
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

    def without_tokens(self) -> Past:
        """For state that the tokens alone would not reproduce, so that it is never recomputed from them."""
        return self._replace(tokens=self.tokens._replace(fields={}), media=None)

    def without_state(self) -> Past:
        return self._replace(state=None, pending=None)

    def sized_for(self, batch: int) -> Past:
        """An empty past fits any batch size."""
        return self if self.tokens.width or self.source is not None else Past(Tokens.empty(batch), self.state)

    def with_own_layer_list(self) -> Past:
        """For a donated step, which empties the list. A fork of the cache may share the original one."""
        state = self.state
        if not isinstance(state, AttentionState):
            return self
        return self._replace(state=AttentionState(list(state.layers), state.pruned, state.edited_to))

    def media_with(self, later: Media | None) -> Media | None:
        """These media and then `later`. None also if one call could not take both."""
        return self.media.then(later, self.tokens.batch) if self.media and later else self.media or later

    def checked(self, action: str) -> Past:
        """Raises if `action` has left neither the state nor the tokens to compute it from."""
        if self.state is None and self.tokens.width and not self.tokens.fields:
            raise UnsupportedError(
                f"{action} cannot be exact here, since it would cut through an image, an edit, a sliding window or "
                "recurrent state, and the cache does not know the tokens to compute again."
            )
        return self

    def select(self, rows: Tensor) -> Past:
        return self.rows(pick_rows(rows), len(rows)).checked("select")

    def repeat(self, times: int) -> Past:
        """Each row `times` times in succession. A single row is repeated without a copy."""
        if times == 1:
            return self.checked("repeat")
        if self.tokens.batch == 1:
            return self.rows(lambda tensor: tensor.expand(times, *tensor.shape[1:]), times).checked("repeat")
        return self.select(torch.arange(self.tokens.batch).repeat_interleave(times))

    def drop(self, count: int) -> Past:
        return (self.keep(self.tokens.width - count) if count else self).checked("keep")

    def rows(self, change: Callable[[Tensor], Tensor], batch: int) -> Past:
        """Rearrange the batch. State that cannot be rearranged is dropped."""
        if self.media is not None and not self.media.by_row:
            return self.without_tokens().rows(change, batch)
        state = self.state and self.state.rows(change, self.tokens.batch, batch)
        return Past(
            self.tokens.map(change, batch, self.tokens.width),
            state,
            self.source and self.source.map(change, batch),
            self.pending.map(change, batch, self.pending.width) if self.pending and state else None,
            self.media and self.media.map(change),
        )

    def keep(self, length: int) -> Past:
        """The first `length` tokens. State that cannot be cut exactly is dropped."""
        tokens, computed, media = self.tokens.columns(0, length), self.computed, self.media
        if media is not None and length < media.stop:
            if length > media.start:  # half an image can neither be continued nor computed again
                return Past(tokens._replace(fields={}))
            media = None
        if length >= computed:
            pending = self.pending.columns(0, length - computed) if self.pending and length > computed else None
            return Past(tokens, self.state, self.source, pending, media)
        return Past(
            tokens, self.state.keep(length, computed) if length and self.state else None, self.source, None, media
        )

    def rearranged(self, columns: Tensor) -> Past:
        """With the padding of each row moved, so that its tokens come from `columns`."""
        rows = torch.arange(self.tokens.batch, device=columns.device)
        state = self.state.take(rows, columns) if isinstance(self.state, AttentionState) else None
        return Past(self.tokens.take(rows, columns), state, self.source)

    def ended_with(self, ending: Tokens, held: int) -> Past:
        """End with `ending`, of which the state holds the first `held` tokens. The others become pending."""
        past = self._replace(tokens=self.tokens.columns(0, self.tokens.width - held).join(ending))
        # Padding that was fed as tokens can be masked out of keys and values, but not out of other state.
        holds_padding = ending.columns(0, held).mask is not None and not isinstance(self.state, AttentionState)
        if self.state is None or holds_padding:
            return past.without_state()
        return past._replace(pending=ending.columns(held, ending.width) if held < ending.width else None)

    def map(self, change: Callable[[Tensor], Tensor]) -> Past:
        """Apply a change that keeps every shape."""
        batch = self.tokens.batch
        return Past(
            self.tokens.map(change, batch, self.tokens.width),
            self.state and self.state.map(change),
            self.source and self.source.map(change, batch),
            self.pending and self.pending.map(change, batch, self.pending.width),
            self.media and self.media.map(change),
        )


def right_padded(tokens: Tokens, pad_id: int) -> Tokens:
    """The real tokens first in each row, and no column of padding alone."""
    if tokens.padding is Padding.NONE:
        return tokens
    rows = torch.arange(tokens.batch, device=tokens.device)
    return tokens.take(rows, tokens.real_first(tokens.device)[:, : max(tokens.counts())]).filled(pad_id)
