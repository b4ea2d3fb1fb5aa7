"""`generate`, and the one run that it shares with `stream`."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor, nn

from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata
from .._inputs import InputsLike
from .._kv.media import Media
from .._kv.past import Past
from .._kv.tokens import Tokens
from .._probes import decoding
from ..errors import UnsupportedError
from .model_generate import needs_own_generate, own_generate
from .plan import Plan, make_plan
from .prompt import Prompt
from .search import SearchResult, search
from .stopping import Sink, StopTracker


class GenerateOutput:
    """What `generate` returns. Rows that ended early are filled with the pad token.

    Attributes:
        new_tokens: The generated tokens, without the prompt.
        attention_mask: The mask of `sequences`.
        cache: A cache of all of `sequences`.
        native: What the release's `generate` returned. Its rows are padded on the left.
    """

    __slots__ = ("_sequences", "attention_mask", "cache", "native", "new_tokens")

    new_tokens: Tensor
    attention_mask: Tensor
    cache: KVCache
    native: Any
    _sequences: Tensor | None

    @property
    def sequences(self) -> Tensor:
        """The prompt, padded as it was given, and then the new tokens. A prompt of embeddings is left out.

        Raises:
            UnsupportedError: The prompt began in a cache that does not know its tokens.
        """
        if self._sequences is None:
            raise UnsupportedError("The cache did not know its tokens, so the sequence is not whole. Use new_tokens.")
        return self._sequences

    def __repr__(self) -> str:
        return f"GenerateOutput(new_tokens={list(self.new_tokens.shape)}, cache={self.cache})"


def generate(
    model: nn.Module, inputs: InputsLike | None = None, *, cache: KVCache | object | None = None, **options: object
) -> GenerateOutput:
    """Continue a sequence. Each row gets the tokens that it would get alone.

    Args:
        model: A transformers model with a language-model head, wrapped or not.
        inputs: The whole sequence so far, or with `cache_position` the tokens at those positions. For an
            encoder-decoder this is the source.
        cache: A `KVCache` or a native cache. The longest prefix on which it agrees with `inputs` is reused.
        **options: Upstream's generation options and the model's own keywords, in their newest spelling.

    Returns:
        The tokens, and a cache of all of them.

    Raises:
        InputError: An argument is wrong, or the cache does not fit the model.
        UnsupportedError: This release lacks an option, or this model cannot generate.
    """
    return run(make_plan(model, inputs, cache, options), None)


def run(plan: Plan, sink: Sink | None) -> GenerateOutput:
    streamer, prompt = plan.options.get("streamer"), plan.prompt
    if streamer is not None:
        streamer.put(torch.zeros(prompt.tail.batch, 0, dtype=torch.long) if prompt.ids is None else prompt.ids.cpu())

    def pass_on(tokens: Tensor, mask: Tensor) -> None:
        if streamer is not None:
            for column in tokens.t().cpu():
                streamer.put(column)
        if sink is not None:
            sink(tokens, mask)

    is_watched = sink is not None or streamer is not None
    stops = StopTracker(plan.ends, plan.pad, plan.device, pass_on if is_watched else None)
    with torch.no_grad():
        groups = _groups_for_beams(prompt) if plan.beams > 1 else []
        if groups:
            found = _search_in_groups(plan, groups, stops)
        else:
            found = (own_generate if needs_own_generate(plan) else search)(plan, stops, is_watched)
    if streamer is not None:
        streamer.end()
    return _output(plan, found)


def _groups_for_beams(prompt: Prompt) -> list[list[int]]:
    """The rows that can be searched together, or nothing if they all can."""
    counts = prompt.tokens.counts()
    if len(counts) > 1 and not decoding.beams_keep_rows_apart(padded=False):
        return [[row] for row in range(len(counts))]
    if prompt.tokens.mask is None or decoding.beams_keep_rows_apart(padded=True):
        return []
    return [[row for row, own in enumerate(counts) if own == count] for count in sorted(set(counts))]


def _search_in_groups(plan: Plan, groups: list[list[int]], stops: StopTracker) -> SearchResult:
    prompt, copies = plan.prompt, plan.copies
    generated = torch.full((prompt.tail.batch, copies, plan.max_new), -1, dtype=torch.long, device=plan.device)
    for group in groups:
        rows = torch.tensor(group, device=plan.device)
        options: dict[str, Any] = {**plan.options, "streamer": None}
        if "prefix_allowed_tokens_fn" in options:
            options["prefix_allowed_tokens_fn"] = partial(_as_row_of, group, options["prefix_allowed_tokens_fn"])
        part = run(plan._replace(prompt=prompt.rows(rows), options=options), None)
        width = part.new_tokens.shape[1]
        tokens = part.new_tokens.masked_fill(part.attention_mask[:, -width:] == 0, -1)
        generated[rows, :, :width] = tokens.view(len(rows), copies, width)
    stops.see(generated.flatten(0, 1))
    return SearchResult(*stops.padded(generated.flatten(0, 1)), None, part.native)


def _as_row_of(group: list[int], allowed: Callable[[int, Tensor], Any], row: int, ids: Tensor) -> object:
    return allowed(group[row], ids)


def _output(plan: Plan, found: SearchResult) -> GenerateOutput:
    prompt, copies = plan.prompt, plan.copies
    before = prompt.tokens.map(lambda rows: rows.repeat_interleave(copies, 0), len(found.mask), prompt.tokens.width)
    output = GenerateOutput()
    output.new_tokens, output.native = found.new_tokens, found.native
    output._sequences, output.attention_mask = None if plan.has_hidden_prefix else found.new_tokens, found.mask
    if prompt.ids is not None:
        output._sequences = torch.cat([prompt.ids.repeat_interleave(copies, 0), found.new_tokens], 1)
    if prompt.ids is not None or plan.has_hidden_prefix:
        output.attention_mask = torch.cat([before.full_mask(plan.device), found.mask], 1)
    if found.cache is not None:
        output.cache = found.cache
    else:
        tokens = before.join(Tokens.of({"input_ids": found.new_tokens}, found.mask))
        past, ids = Past(tokens), tokens.fields.get("input_ids")
        if prompt.all_media:
            past = past._replace(
                media=Media.of(prompt.all_media, ids, plan.profile.placeholders, 0, prompt.tokens.width)
            )
        is_unknown = prompt.others or (prompt.all_media and copies > 1)
        output.cache = KVCache(past.without_tokens() if is_unknown else past, CacheMetadata.of(plan.profile, None))
    return output
