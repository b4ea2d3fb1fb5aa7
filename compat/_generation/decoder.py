"""The logits for whatever sequences the search asks about, from a cache that follows it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._cache.kvcache import KVCache
from .._execution.route import Route
from .._forward.forward import forward
from .._forward.output import ForwardOutput
from .._kv.tokens import Padding, Tokens, last_real_columns
from ..errors import UnsupportedError
from .prompt import Prompt, common_length


class Decoder:
    def __init__(self, model: Any, prompt: Prompt, route: Route, options: dict[str, Any], drafts: bool) -> None:
        """With `drafts`, the search may take back tokens that it has asked about."""
        self._model, self._prompt, self._prefix = model, prompt, "decoder_" if route.signature.seq2seq else ""
        self._use_cache, self._chunk = options.get("use_cache", True), options.get("prefill_chunk_size")
        self._drafts, self._rollback = drafts, drafts or bool(options.get("rollback"))
        self._tail, self._order = prompt.tail, None
        # After right padding, new tokens leave a hole in every step. Moving the padding once is faster.
        is_whole = prompt.tail.width == prompt.tokens.width and not prompt.media
        if route.padding is Padding.LEFT and prompt.tail.mask is not None and is_whole:
            self._tail, self._order = prompt.tail.left_aligned(), prompt.tail.padding_first()
        carried = prompt.tail.fields.keys() & {"token_type_ids", "position_ids"}
        self._last = {name: prompt.tail.left_aligned().fields[name][:, -1:] for name in carried}
        self._cache: KVCache | None = None
        self._fed = torch.zeros(0, 0)  # the generated tokens in the cache
        self._first = torch.zeros(0)  # the logits of the first generated token

    def logits(self, generated: Tensor, count: int, is_beam: bool = False) -> Tensor:
        """The logits after each of the last `count` tokens, or with 0 after the prompt and each generated token."""
        rows, width = generated.shape
        if self._cache is None:
            self._prefill(rows // self._tail.batch)
            self._fed = generated[:, :0]
        assert self._cache is not None
        count, fed = count or width + 1, self._fed.shape[1]
        if is_beam and fed:
            self._cache = self._cache._rows(_closest(generated[:, :fed], self._fed, self._tail.batch)[0])
        kept = fed
        if not is_beam and (self._drafts or count > 1 or fed != width - 1):
            kept = max(0, min(fed, width - count))
            kept = common_length((generated[:, :kept] == self._fed[:, :kept]).all(0)) if kept else 0
            self._cache = self._cache.drop(fed - kept) if kept < fed else self._cache
        self._fed = generated
        if kept == width:
            return self._first.clone()  # early releases write to the logits
        if not self._drafts:
            self._first = generated[:0]  # they are not asked for again, and may be large
        output = self._forward(self._continued(generated, kept), self._cache, min(count, width - kept), {})
        self._cache = output.cache
        logits: Tensor = output.logits
        return torch.cat([self._first, logits], 1) if count > width else logits

    def cache_for(self, new_tokens: Tensor, mask: Tensor) -> KVCache:
        """The cache of the returned rows. What the search never fed is left for the next use."""
        assert self._cache is not None
        batch, fed = self._tail.batch, min(self._fed.shape[1], new_tokens.shape[1])
        cache, kept = self._cache, fed
        if len(self._fed) != len(new_tokens) or not torch.equal(self._fed[:, :fed], new_tokens[:, :fed]):
            rows, kept = _closest(new_tokens[:, :fed], self._fed[:, :fed], batch, ignored=mask[:, :fed] == 0)
            cache = cache if rows.tolist() == list(range(len(self._fed))) else cache.select(rows)
        cache = cache.drop(self._fed.shape[1] - kept)
        past = cache._past
        if self._order is not None:
            restore = self._order.argsort(1).repeat_interleave(len(new_tokens) // batch, 0)
            later = torch.arange(restore.shape[1], past.tokens.width, device=restore.device)
            past = past.rearranged(torch.cat([restore, later.expand(len(restore), -1)], 1))
        return KVCache(past.ended_with(self._continued(new_tokens, 0, mask), kept), cache._metadata)

    def _prefill(self, copies: int) -> None:
        tail, cache, source = self._tail, self._prompt.cache, self._prompt.source
        first_end = tail.width - 1 if tail.mask is None else int(last_real_columns(tail.mask).min())
        # All but the last call only fill the cache; the last holds every row's last real token.
        starts = [*range(0, first_end + 1, tail.width if self._prompt.media else self._chunk or tail.width), tail.width]
        for start, stop in zip(starts, starts[1:]):
            keywords = {**source, **self._prompt.media} if not start else {}
            output = self._forward(tail.columns(start, stop), cache, max(1, stop - first_end), keywords)
            cache = self._cache = output.cache
        if output.logits is None:
            raise UnsupportedError(f"{type(self._model).__name__} has no head, so it cannot generate.")
        self._cache = output.cache.repeat(copies) if copies > 1 else output.cache
        self._first = output.last_logits.repeat_interleave(copies, 0)[:, None]

    def _forward(self, new: Tokens, cache: KVCache | None, rows: int, keywords: dict[str, Any]) -> ForwardOutput:
        inputs: dict[str, Any] = {self._prefix + name: field for name, field in new.fields.items()}
        if new.mask is not None:
            inputs[self._prefix + "attention_mask"] = new.mask
        inputs.update(self._prompt.others, **keywords, logits_to_keep=rows, use_cache=self._use_cache)
        ids = inputs.pop("input_ids", None)
        return forward(self._model, ids, cache=cache, donate=cache is self._cache, rollback=self._rollback, **inputs)

    def _continued(self, generated: Tensor, start: int, mask: Tensor | None = None) -> Tokens:
        """The generated tokens from `start` on. As upstream has it, token types stay and positions count on."""
        fields = {"input_ids": generated[:, start:]}
        for name, last in self._last.items():
            steps = torch.arange(start + 1, generated.shape[1] + 1, device=last.device) * int(name == "position_ids")
            fields[name] = last.repeat_interleave(len(generated) // len(last), 0) + steps
        return Tokens.of(fields, mask)


def _closest(wanted: Tensor, held: Tensor, batch: int, ignored: Tensor | None = None) -> tuple[Tensor, int]:
    """For each wanted row, the held row of the same prompt with the longest common start; and the least such length."""
    width, each = wanted.shape[1], len(held) // batch
    same = wanted.reshape(batch, len(wanted) // batch, 1, width) == held.reshape(batch, 1, each, width)
    if ignored is not None:
        same = same | ignored.reshape(batch, len(wanted) // batch, 1, width)
    lengths, rows = (same.long().cumprod(3).sum(3) if width else same.new_zeros(same.shape[:3]).long()).max(2)
    return (rows + torch.arange(batch, device=rows.device)[:, None] * each).flatten(), int(lengths.min())
