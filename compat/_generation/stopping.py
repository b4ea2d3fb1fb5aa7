"""Where each row ends. What a release leaves after that point differs, so it is replaced by padding."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from .._probes.decoding import stops_single_rows

Sink = Callable[[Tensor, Tensor], None]  # takes a [rows, k] chunk of new tokens and its mask


class StopTracker:
    """Follows the new tokens, and passes them on to `sink` as they come."""

    def __init__(self, ends: list[int], pad: int, device: torch.device, sink: Sink | None) -> None:
        self._ends, self._pad, self._device, self._sink = ends, pad, device, sink
        self._lengths: dict[int, int] = {}  # of the rows that have ended
        self._prompt_seen = False
        self.width = 0  # the columns that have been seen
        self.all_ended = False

    def see(self, chunk: Tensor) -> None:
        if self.all_ended or not chunk.shape[1]:
            return
        start, self.width = self.width, self.width + chunk.shape[1]
        for row, tokens in enumerate(chunk.tolist()):
            for column, token in enumerate(tokens, start):
                if token in self._ends or token < 0:  # beam search fills with -1 if there is no end token
                    self._end(row, column + (token >= 0))
                    break
        self.all_ended = len(self._lengths) == len(chunk) and max(self._lengths.values()) <= self.width
        if self._sink is not None:
            tokens, mask = self.padded(chunk.to(self._device), start)
            if tokens.shape[1]:
                self._sink(tokens, mask)

    def padded(self, chunk: Tensor, start: int = 0) -> tuple[Tensor, Tensor]:
        """The chunk that begins at column `start`, up to the end of the longest row, and its mask."""
        if not self._lengths:
            return chunk, torch.ones_like(chunk)
        lengths = [self._lengths.get(row, start + chunk.shape[1]) - start for row in range(len(chunk))]
        chunk = chunk[:, : max(0, *lengths)]
        mask = torch.arange(chunk.shape[1], device=chunk.device) < chunk.new_tensor(lengths)[:, None]
        return chunk.masked_fill(~mask, self._pad), mask.long()

    def put(self, tokens: Tensor) -> None:
        """As upstream's `streamer`, which is first given the prompt."""
        if self._prompt_seen:
            self.see(tokens[:, None] if tokens.dim() == 1 else tokens)
        self._prompt_seen = True

    def end(self) -> None:
        """The rest of the `streamer` protocol."""

    def criterion(self, criteria: Sequence[Callable[..., Any]], prompt_width: int) -> Callable[..., Any]:
        """One stopping criterion for `criteria`, each of which may answer for each row or for all."""
        by_row = stops_single_rows()

        def stop(input_ids: Tensor, scores: object, **kwargs: object) -> Tensor | bool:
            stopped = _any_of(criteria, input_ids, scores, **kwargs)
            if len(input_ids) == 1:  # the search ends with its one row, and may be asking about a draft that it rejects
                return stopped if by_row else bool(stopped.all())
            for row in stopped.long().nonzero()[:, 0].tolist():
                self._end(row, input_ids.shape[1] - prompt_width)
            return stopped if by_row else len(self._lengths) == len(input_ids)

        return stop

    def _end(self, row: int, length: int) -> None:
        self._lengths[row] = min(length, self._lengths.get(row, length))


def beam_criterion(criteria: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    by_row = stops_single_rows()

    def stop(input_ids: Tensor, scores: object, **kwargs: object) -> Tensor | bool:
        stopped = _any_of(criteria, input_ids, scores, **kwargs)
        return stopped if by_row else bool(stopped.all())

    return stop


def _any_of(criteria: Sequence[Callable[..., Any]], input_ids: Tensor, scores: object, **kwargs: object) -> Tensor:
    stopped = torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)
    for criterion in criteria:
        stopped = stopped | torch.as_tensor(criterion(input_ids, scores, **kwargs), device=input_ids.device).bool()
    return stopped
