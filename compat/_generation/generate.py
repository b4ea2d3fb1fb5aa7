"""`generate`, and the one run that it shares with `stream`."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Mapping

import torch
from torch import Tensor, nn

from .._cache.kvcache import KVCache
from .._inputs import InputsLike
from .._probes import decoding
from .._probes.inspection import inspect_model
from .model_generate import may_mistake_padding, needs_own_generate, own_generate
from .output import GenerateOutput, make_output
from .override import OverrideCall, override_call, run_override
from .plan import Plan, make_plan
from .search import SearchResult, beam_rules, search
from .stopping import Sink, StopTracker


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
    return run(prepare(model, inputs, cache, options), None)


def prepare(
    model: nn.Module, inputs: InputsLike | None, cache: object, keywords: Mapping[str, object]
) -> Plan | OverrideCall:
    inspection = inspect_model(model)
    return override_call(model, inspection, inputs, cache, keywords) or make_plan(
        model, inspection, inputs, cache, keywords
    )


def run(plan: Plan | OverrideCall, sink: Sink | None) -> GenerateOutput:
    if isinstance(plan, OverrideCall):
        return run_override(plan, sink)
    streamer, prompt = plan.options.get("streamer"), plan.prompt
    if streamer is not None:
        streamer.put(torch.zeros(prompt.tail.batch, 0, dtype=torch.long) if prompt.ids is None else prompt.ids.cpu())

    def pass_on(tokens: Tensor, mask: Tensor) -> None:
        if streamer is not None:
            for column in tokens.t().cpu():
                streamer.put(column)
        if sink is not None:
            sink(tokens.clone(), mask)  # the reader may write to them

    is_watched = sink is not None or streamer is not None
    stops = StopTracker(plan.ends, plan.pad, plan.device, pass_on if is_watched else None)
    with torch.no_grad():
        groups = _row_groups(plan)
        if groups:
            found = _search_in_groups(plan, groups, stops)
        else:
            found = (own_generate if needs_own_generate(plan) else search)(plan, stops, is_watched)
    if streamer is not None:
        streamer.end()
    return make_output(plan, found)


def _row_groups(plan: Plan) -> list[list[int]]:
    """The rows that can be searched together, or nothing if they all can."""
    prompt, has_beams = plan.prompt, plan.beams > 1
    if prompt.others or prompt.all_media:
        is_by_row = prompt.tokens.mask is not None and prompt.has_extras_by_row(plan.profile.placeholders)
        return prompt.tokens.rows_by_length() if is_by_row and may_mistake_padding(plan) else []
    if has_beams and prompt.tail.batch > 1 and not decoding.beams_keep_rows_apart(padded=False):
        return [[row] for row in range(prompt.tail.batch)]
    if prompt.tokens.mask is None:
        return []
    scores_padding = has_beams and not beam_rules(plan) and not decoding.beams_keep_rows_apart(padded=True)
    return prompt.tokens.rows_by_length() if scores_padding or may_mistake_padding(plan) else []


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
