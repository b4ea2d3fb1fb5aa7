"""Padding for a model that cannot honour it.

Rows with equally many cached tokens run together, with the padding cut out of the cache and the new tokens
moved to the front. The model then sees padding only at the end of a row. The results are put back in the
caller's columns.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Iterable, NamedTuple, Sequence

import torch
from torch import Tensor

from .._kv.layer import Layer
from .._kv.past import EncoderInput, Past
from .._kv.state import AttentionState, pick_rows
from .._kv.tokens import Padding, Tokens
from ..errors import UnsupportedError
from .step import IGNORED_LABEL, Job, StepRequest, StepResult
from .stepping import feed


class _Group(NamedTuple):
    rows: Tensor
    new_columns: Tensor  # where each token of the group is among the new tokens
    all_columns: Tensor  # the same among the cached and the new tokens together
    step: StepResult


def feed_unpadded(job: Job, past: Past, request: StepRequest) -> StepResult:
    new, device = request.new, request.new.device
    old_order, new_order = past.tokens.real_first(device), new.real_first(device)
    counts = new.counts()
    alone = job.route.padding is Padding.NONE
    members = defaultdict(list)
    for row, held in enumerate(past.tokens.counts()):
        members[held, counts[row] if alone else 0].append(row)

    if request.media is not None and len(members) > 1:
        raise UnsupportedError(f"{type(job.model).__name__} takes images and audio only with rows of equal length.")
    groups = []
    for (held, _), row_list in members.items():
        rows = torch.tensor(row_list, device=device)
        old_columns = old_order[rows, :held]
        new_columns = new_order[rows, : max(1, *(counts[row] for row in row_list))]
        part = new.take(rows, new_columns)
        labels = _unpadded_labels(job, request, part, new_columns) if len(members) == 1 else None
        step = feed(
            job,
            _unpadded_past(past, rows, old_columns),
            StepRequest(_as_model_input(job, part), labels, media=request.media),
        )
        all_columns = torch.cat([old_columns, new_columns + past.tokens.width], 1)
        groups.append(_Group(rows, new_columns, all_columns, step))
    return _repadded(job, groups, past, new)


def _unpadded_past(past: Past, rows: Tensor, columns: Tensor) -> Past:
    batch, held = columns.shape
    state = past.state.take(rows, columns) if held and isinstance(past.state, AttentionState) else None
    return Past(Tokens({}, None, batch, held), state, past.source and past.source.map(pick_rows(rows), batch))


def _as_model_input(job: Job, part: Tokens) -> Tokens:
    pad_id = job.route.signature.pad_id
    if not job.route.causal:
        return part.filled(pad_id)
    # Causal attention ignores right padding, so no mask is needed. With one, a row of padding alone would give NaN.
    # BART on 2.8 refuses a step that holds the pad id alone.
    return part.filled(int(pad_id == 0))._replace(mask=None)


def _unpadded_labels(job: Job, request: StepRequest, part: Tokens, columns: Tensor) -> Tensor | None:
    labels = request.labels
    if labels is None or job.route.per_token is False or labels.shape != (request.new.batch, request.new.width):
        return labels
    return labels.gather(1, columns).masked_fill(part.full_mask(labels.device) == 0, IGNORED_LABEL)


def _scatter_groups(parts: Iterable[Tensor], groups: list[_Group], **fills: tuple[int, int]) -> Tensor:
    """Put each group's tensor into its rows. `axes` maps a field of `_Group` to the axis and width that it fills."""
    dims = [dim for dim, _ in fills.values()]
    whole = None
    for part, group in zip(parts, groups):
        if whole is None:
            shape = [sum(len(group.rows) for group in groups), *part.shape[1:]]
            for dim, width in fills.values():
                shape[dim] = width
            whole = part.new_zeros(shape)
        order = [0, *dims, *(dim for dim in range(1, part.dim()) if dim not in dims)]
        index = [group.rows.view(-1, *[1] * len(dims))]
        for i, name in enumerate(fills):
            columns = getattr(group, name)
            index.append(columns.view(len(columns), *(-1 if j == i else 1 for j in range(len(dims)))))
        whole.permute(order)[tuple(item.to(part.device) for item in index)] = part.permute(order)
    assert whole is not None
    return whole


def _repadded(job: Job, groups: list[_Group], past: Past, new: Tokens) -> StepResult:
    whole = past.tokens.join(new)
    results = [group.step.output for group in groups]
    by_token = {"new_columns": (1, new.width)}
    by_pair = {"new_columns": (2, new.width), "all_columns": (3, whole.width)}

    def by_layer(
        layers: Sequence[tuple[Tensor, ...] | None], fills: dict[str, tuple[int, int]]
    ) -> tuple[Tensor, ...] | None:
        return tuple(_scatter_groups(parts, groups, **fills) for parts in zip(*(item or () for item in layers))) or None

    per_token = job.route.per_token
    if per_token is None:
        per_token = results[0].main.dim() == 3 and results[0].main.shape[:2] == groups[0].new_columns.shape
    attentions = [result.attentions for result in results]
    if job.route.has_virtual_tokens:  # the virtual tokens have no column to go to
        attentions = [
            layers and tuple(weights[..., -group.all_columns.shape[1] :] for weights in layers)
            for layers, group in zip(attentions, groups)
        ]
    result = results[-1]._replace(
        main=_scatter_groups((result.main for result in results), groups, **(by_token if per_token else {})),
        hidden_states=by_layer([result.hidden_states for result in results], by_token),
        attentions=by_layer(attentions, by_pair),
    )
    after = Past(whole, None, _repadded_source(groups, past.source))
    if any(group.step.past.state and group.step.past.state.edited_to for group in groups):
        return StepResult(result, after.without_tokens(), job.route)  # pruned rows have no columns to go back to
    return StepResult(result, after._replace(state=_repadded_state(groups, whole.width)), job.route)


def _repadded_state(groups: list[_Group], width: int) -> AttentionState | None:
    states = [group.step.past.state for group in groups]
    stacks = [state.layers for state in states if isinstance(state, AttentionState)]
    if len(stacks) < len(states):
        return None
    layers = []
    for same_depth in zip(*stacks):
        parts = list(zip(*(layer.tensors for layer in same_depth)))
        own = [_scatter_groups(part, groups, all_columns=(2, width)) for part in parts[:2]]
        layers.append(Layer(*own, *(_scatter_groups(part, groups) for part in parts[2:])))
    return AttentionState(layers)


def _repadded_source(groups: list[_Group], source: EncoderInput | None) -> EncoderInput | None:
    if source is None or source.states is not None:
        return source
    sources = [group.step.past.source for group in groups]
    states = [item.states for item in sources if item is not None and item.states is not None]
    return source._replace(states=_scatter_groups(states, groups)) if states else source
