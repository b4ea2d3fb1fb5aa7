"""The logits for the sequences that the search asks about, from a cache that follows the search."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor, nn

from .._cache.access import metadata_of, usable_past
from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata
from .._execution.executor import run_step
from .._execution.step import Job, StepRequest
from .._forward import arguments
from .._forward.encoder_input import take_source
from .._forward.job import make_job
from .._forward.output import last_real_logits, main_name
from .._inputs import Inputs
from .._kv.media import Media
from .._kv.past import Past
from .._kv.tokens import Padding, Tokens, last_real_columns
from .._probes.inspection import Inspection
from ..errors import UnsupportedError
from .prompt import Prompt, common_length


class Decoder:
    """Checks the prompt once, and then hands each step straight to the executor."""

    def __init__(
        self, model: nn.Module, inspection: Inspection, prompt: Prompt, options: Mapping[str, Any], drafts: bool
    ) -> None:
        """With `drafts`, the search may take back tokens that it has asked about."""
        self._inspection = inspection
        inner, profile, self._weights = inspection[:3]
        self._profile = profile
        self._prompt, self._drafts, self._chunk = prompt, drafts, options.get("prefill_chunk_size")
        named = Inputs(prompt.others, use_cache=options.get("use_cache", True))
        self._job = make_job(model, inspection, named, rollback=drafts or bool(options.get("rollback")))
        self._ids_name, self._vocabulary = "input_ids", self._weights.vocabulary
        if profile.route.signature.seq2seq:
            self._ids_name = "decoder_input_ids"
            self._vocabulary = arguments.decoder_vocabulary(inner, self._vocabulary)

        self._tail, self._order = prompt.tail, None
        # After right padding, new tokens leave a hole in every step. Moving the padding once is faster.
        is_whole = prompt.tail.width == prompt.tokens.width and not prompt.media
        if profile.route.padding is Padding.LEFT and prompt.tail.mask is not None and is_whole:
            self._tail, self._order = prompt.tail.left_aligned(), prompt.tail.padding_first()
        carried = prompt.tail.fields.keys() & {"token_type_ids", "position_ids"}
        self._last = {name: prompt.tail.left_aligned().fields[name][:, -1:] for name in carried}

        self._past = Past(Tokens.empty(prompt.tail.batch))
        self._regime: int | None = None  # the RoPE regime of the keys in `_past`
        self._owns_past = False  # until the first step, its tensors are those of the caller's cache
        self._checks_ids = drafts
        self._fed = torch.zeros(0, 0)  # the generated tokens in `_past`
        self._first_logits = torch.zeros(0)  # those of the first generated token

    def logits(self, generated: Tensor, count: int, is_beam: bool = False) -> Tensor:
        """The logits after each of the last `count` tokens, or with 0 after the prompt and each generated token."""
        rows, width = generated.shape
        if not self._owns_past:
            self._prefill(rows // self._tail.batch)
            self._fed = generated[:, :0]
        count, fed = count or width + 1, self._fed.shape[1]
        if is_beam and fed:
            self._past = self._past.select(_closest(generated[:, :fed], self._fed, self._tail.batch)[0])
        kept = fed
        if not is_beam and (self._drafts or count > 1 or fed != width - 1):
            kept = max(0, min(fed, width - count))
            kept = common_length((generated[:, :kept] == self._fed[:, :kept]).all(0)) if kept else 0
            self._past = self._past.drop(fed - kept) if kept < fed else self._past
        self._fed = generated
        if kept == width:
            return self._first_logits.clone()  # early releases write to the logits
        if not self._drafts:
            self._first_logits = generated[:0]  # they are not asked for again, and may be large
        new = self._continued(generated, kept)
        if self._checks_ids:
            arguments.check_ids(new, self._ids_name, self._vocabulary)
        logits = self._step(self._job, new, min(count, width - kept))
        return torch.cat([self._first_logits, logits], 1) if count > width else logits

    def cache_for(self, new_tokens: Tensor, mask: Tensor) -> KVCache:
        """The cache of the returned rows. Tokens that the search never fed stay pending until its next use."""
        batch, fed = self._tail.batch, min(self._fed.shape[1], new_tokens.shape[1])
        past, kept = self._past, fed
        if len(self._fed) != len(new_tokens) or not torch.equal(self._fed[:, :fed], new_tokens[:, :fed]):
            rows, kept = _closest(new_tokens[:, :fed], self._fed[:, :fed], batch, ignored=mask[:, :fed] == 0)
            past = past if rows.tolist() == list(range(len(self._fed))) else past.select(rows)
        past = past.drop(self._fed.shape[1] - kept)
        if self._order is not None:
            restore = self._order.argsort(1).repeat_interleave(len(new_tokens) // batch, 0)
            later = torch.arange(restore.shape[1], past.tokens.width, device=restore.device)
            past = past.rearranged(torch.cat([restore, later.expand(len(restore), -1)], 1))
        metadata = CacheMetadata.of(self._inspection, self._weights.dtype, self._regime)
        return KVCache(past.ended_with(self._continued(new_tokens, 0, mask).cloned(), kept), metadata)

    def _prefill(self, copies: int) -> None:
        tail, prompt = self._tail, self._prompt
        job, media = self._start(tail)
        first_end = tail.width - 1 if tail.mask is None else int(last_real_columns(tail.mask).min())
        # All but the last step only fill the cache; the last holds every row's last real token.
        starts = [*range(0, first_end + 1, tail.width if prompt.media else self._chunk or tail.width), tail.width]
        for start, stop in zip(starts, starts[1:]):
            part = tail.columns(start, stop)
            logits = self._step(job, part, max(1, stop - first_end), media)
            job, media = self._job, None
        self._past = self._past.repeat(copies)
        self._first_logits = last_real_logits(logits, part.mask).repeat_interleave(copies, 0)[:, None]
        # A head with more rows than the embedding table can pick a token that has no embedding.
        self._checks_ids |= logits.shape[-1] > (self._vocabulary or 0)

    def _start(self, tail: Tokens) -> tuple[Job, Media | None]:
        """Check the prompt and take over its cache. Gives the job and the media of the first step."""
        prompt, profile, job = self._prompt, self._profile, self._job
        if prompt.cache is not None:
            self._past = usable_past(prompt.cache, self._inspection).sized_for(tail.batch)
            self._regime = metadata_of(prompt.cache).rope_regime
        if profile.route.signature.seq2seq:
            named = Inputs(prompt.source)
            source = take_source(named, self._past, profile, self._weights.vocabulary)
            self._past = arguments.with_source(self._past, source, tail)
            if named:  # the encoder's other keywords, which count only while it runs
                named.update(job.options, use_cache=job.use_cache)
                job = make_job(job.model, self._inspection, named, job.rollback)
        if not prompt.media:  # ids outside the vocabulary may mark the places of images or audio
            arguments.check_ids(tail, self._ids_name, self._vocabulary)
            return job, None
        ids = tail.fields.get("input_ids")
        return job, Media.of(prompt.media, ids, profile.placeholders, self._past.tokens.width, tail.width)

    def _step(self, job: Job, new: Tokens, count: int, media: Media | None = None) -> Tensor:
        """Add `new` to the past, and give the logits of its last `count` tokens."""
        arguments.check_length(self._past.tokens, new, job.width_limit, self._profile.name)
        if self._owns_past:
            self._past = self._past.with_own_layer_list()
        step = run_step(job, self._past, StepRequest(new, None, count, media, self._regime, donated=self._owns_past))
        if not self._owns_past and main_name(step.output, job.inner) != "logits":
            raise UnsupportedError(f"{type(job.model).__name__} has no head, so it cannot generate.")
        self._past, self._regime, self._owns_past = step.past, step.rope_regime, True
        logits = step.output.main
        return logits[:, -count:] if logits.dim() == 3 else logits

    def _continued(self, generated: Tensor, start: int, mask: Tensor | None = None) -> Tokens:
        """The generated tokens from `start` on. As in upstream, the last token type repeats and positions go up."""
        fields = {"input_ids": generated[:, start:]}
        for name, last in self._last.items():
            steps = torch.arange(start + 1, generated.shape[1] + 1, device=last.device) * int(name == "position_ids")
            fields[name] = last.repeat_interleave(len(generated) // len(last), 0) + steps
        return Tokens.of(fields, mask)


def _closest(wanted: Tensor, held: Tensor, batch: int, ignored: Tensor | None = None) -> tuple[Tensor, int]:
    """For each wanted row, the held row of its prompt with the longest common prefix; and the shortest such prefix."""
    width, each = wanted.shape[1], len(held) // batch
    same = wanted.reshape(batch, len(wanted) // batch, 1, width) == held.reshape(batch, 1, each, width)
    if ignored is not None:
        same = same | ignored.reshape(batch, len(wanted) // batch, 1, width)
    lengths, rows = (same.long().cumprod(3).sum(3) if width else same.new_zeros(same.shape[:3]).long()).max(2)
    return (rows + torch.arange(batch, device=rows.device)[:, None] * each).flatten(), int(lengths.min())
