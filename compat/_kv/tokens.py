"""A batch of tokens with its padding."""

from __future__ import annotations

from enum import IntEnum
from typing import Callable, NamedTuple

import torch
from torch import Tensor

# compat's own field, which no model gets. It is 1 where the caller's positions start a new document in a packed row.
DOCUMENT_STARTS = "document_starts"
# Where these are left out, positions follow the mask, every token is text, and the document goes on.
_IMPLIED = frozenset({"position_ids", "mm_token_type_ids", DOCUMENT_STARTS})


class Padding(IntEnum):
    """How hard a mask is for a model to honour. A model that takes one level takes all below it."""

    NONE = 0
    PACKED = 1  # on the right, and the model's own pad id fills the gaps
    RIGHT = 2
    LEFT = 3  # each row's real tokens are one run
    HOLES = 4


class Tokens(NamedTuple):
    """What is known of `width` tokens in each of `batch` rows."""

    fields: dict[str, Tensor]  # `input_ids` and the like, each [batch, width, ...]; empty if unknown
    mask: Tensor | None  # None if every token is real
    batch: int
    width: int

    @staticmethod
    def of(fields: dict[str, Tensor], mask: Tensor | None = None) -> Tokens:
        batch, width = next(iter(fields.values())).shape[:2]
        return Tokens(fields, None if mask is None else if_padded(mask), batch, width)

    @staticmethod
    def empty(batch: int) -> Tokens:
        return Tokens({}, None, batch, 0)

    @property
    def device(self) -> torch.device:
        return next(iter(self.fields.values())).device

    @property
    def padding(self) -> Padding:
        if self.mask is None:
            return Padding.NONE
        rises = (self.mask[:, 1:] > self.mask[:, :-1]).long().sum(1)
        if not int(rises.max()):
            return Padding.RIGHT
        return Padding.LEFT if int((rises + self.mask[:, 0]).max()) == 1 else Padding.HOLES

    def full_mask(self, device: torch.device) -> Tensor:
        if self.mask is None:
            return torch.ones(self.batch, self.width, dtype=torch.long, device=device)
        return self.mask.to(device)

    def counts(self) -> list[int]:
        """The number of real tokens in each row."""
        return [self.width] * self.batch if self.mask is None else self.mask.sum(1).tolist()

    def rows_by_length(self) -> list[list[int]]:
        """The rows in groups that have equally many real tokens."""
        counts = self.counts()
        return [[row for row, own in enumerate(counts) if own == count] for count in sorted(set(counts))]

    def positions(self, device: torch.device) -> Tensor:
        """Each real token's position in its own row. Padding repeats the position before it."""
        return (self.full_mask(device).cumsum(1) - 1).clamp(min=0)

    def reach(self, before: int = 0) -> int:
        """One more than the highest position, where `before` tokens came earlier."""
        positions = self.fields.get("position_ids")
        return before + self.width if positions is None else int(positions.max()) + 1

    def real_first(self, device: torch.device) -> Tensor:
        """For each row, the columns of its real tokens in order, then those of its padding."""
        columns = torch.arange(self.width, device=device)
        return (columns + (1 - self.full_mask(device)) * self.width).argsort(1)

    def padding_first(self) -> Tensor:
        """For each row, the columns of its padding, then those of its real tokens in order."""
        return (torch.arange(self.width, device=self.device) + self.full_mask(self.device) * self.width).argsort(1)

    def left_aligned(self) -> Tokens:
        if self.mask is None:
            return self
        return self.take(torch.arange(self.batch, device=self.device), self.padding_first())

    def map(self, change: Callable[[Tensor], Tensor], batch: int, width: int) -> Tokens:
        mask = None if self.mask is None else if_padded(change(self.mask))
        return Tokens({name: change(field) for name, field in self.fields.items()}, mask, batch, width)

    def cloned(self) -> Tokens:
        fields = {name: field.clone() for name, field in self.fields.items()}
        return Tokens(fields, None if self.mask is None else self.mask.clone(), self.batch, self.width)

    def columns(self, start: int, stop: int) -> Tokens:
        if stop - start == self.width:
            return self
        return self.map(lambda tensor: tensor[:, start:stop], self.batch, stop - start)

    def take(self, rows: Tensor, columns: Tensor) -> Tokens:
        """The tokens at `columns[i]` of each row `rows[i]`."""
        return self.map(lambda tensor: tensor[rows[:, None], columns], *columns.shape)

    def filled(self, token: int) -> Tokens:
        """With `token` as the id of all padding."""
        if self.mask is None or "input_ids" not in self.fields:
            return self
        ids = self.fields["input_ids"].masked_fill(self.mask == 0, token)
        return self._replace(fields={**self.fields, "input_ids": ids})

    def join(self, new: Tokens) -> Tokens:
        """These tokens, then `new`. The result is unknown unless both were given in the same form."""
        if not self.width:
            return new
        width = self.width + new.width
        mask = None
        if self.mask is not None or new.mask is not None:
            mask = torch.cat([self.full_mask(new.device), new.full_mask(new.device)], 1)
        first, second = self.fields, new.fields
        if first.keys() != second.keys():
            if not first or not first.keys() ^ second.keys() <= _IMPLIED:
                return Tokens({}, mask, self.batch, width)
            positions = Tokens({}, mask, self.batch, width).positions(new.device)
            implied = {name: positions * int(name == "position_ids") for name in first.keys() ^ second.keys()}
            first = {**{name: field[:, : self.width] for name, field in implied.items()}, **first}
            second = {**{name: field[:, self.width :] for name, field in implied.items()}, **second}
        fields = {name: torch.cat([field, second[name]], 1) for name, field in first.items()}
        return Tokens(fields, mask, self.batch, width)


def last_real_columns(mask: Tensor) -> Tensor:
    """For each row, the column of its last real token, or -1."""
    return (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).max(1)[0] - 1


def if_padded(mask: Tensor | None) -> Tensor | None:
    """The mask, or None if it hides nothing."""
    return None if mask is None or not mask.numel() or int(mask.min()) else mask
