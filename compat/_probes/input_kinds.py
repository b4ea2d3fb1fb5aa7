"""Inputs other than ids and a mask: images, audio, token types, positions, embeddings. Each is tried on a twin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Mapping, NamedTuple

import torch
from torch import Tensor

from .._execution.executor import run_step
from .._execution.model_call import call, prepared
from .._execution.route import InputFacts, Route
from .._execution.step import Job, StepRequest
from .._kv.media import Media, per_token_names, placeholders
from .._kv.past import Past
from .._kv.tokens import Padding, Tokens
from .route_search import Findings
from .sandbox import new_generator
from .shrink import media_twin_configs, special_id_map
from .trials import TOLERANCE, ProbeMismatch, attempt, relative_error
from .twin import ordinary_ids, twin_of

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

_TEXT = 4  # the tokens before and after the part that is tried
_MOST_TOKENS, _MOST_NUMBERS = 4096, 20_000_000
UNPROVEN = InputFacts(text_follows=False, follows_cache=False, padding=Padding.RIGHT, generates_alike=False)


class _Sample(NamedTuple):
    """One row: `_TEXT` tokens of plain text, the part that is special, and `_TEXT` more of plain text."""

    tokens: Tokens
    media: Media | None


def try_input_kind(
    findings: Findings, config: PreTrainedConfig, tokens: Tokens, media: Media | None
) -> InputFacts | None:
    """Only the caller has valid images or audio, so the twin gets those. None if these ones are unfit for a trial."""
    if media is None:
        with twin_of(findings.twin_class(), findings.twin_config) as twin:
            return _facts(findings, twin, _synthetic(twin, tokens)) or UNPROVEN
    if per_token_names(media.inputs):  # each such model has a rule of its own for later tokens, in its `generate`
        return UNPROVEN
    first = _first_row(tokens, media, placeholders(config))
    if first is None:
        return None
    for small in media_twin_configs(config, first.tokens.width + 4 * _TEXT):
        found: list[InputFacts | None] = []

        def trial(small: PreTrainedConfig = small, found: list[InputFacts | None] = found) -> float:
            with twin_of(findings.twin_class(), small) as twin:
                found.append(_facts(findings, twin, _for_twin(first, special_id_map(config, small), small)))
            return 0.0

        if attempt(trial)[0] and found[0] is not None:
            return found[0]
    return UNPROVEN


def _synthetic(twin: PreTrainedModel, like: Tokens) -> _Sample:
    width = 3 * _TEXT
    ids = ordinary_ids(twin.config, 1, width)
    fields = {name: (torch.arange(width)[None] // _TEXT == 1).long() for name in like.fields if "type" in name}
    if "position_ids" in like.fields:
        fields["position_ids"] = torch.arange(3, width + 3)[None]
    if "inputs_embeds" in like.fields:
        size = twin.get_input_embeddings().weight.shape[1]
        return _Sample(
            Tokens.of({"inputs_embeds": torch.randn(1, width, size, generator=new_generator()), **fields}), None
        )
    return _Sample(Tokens.of({"input_ids": ids, **fields}), None)


def _first_row(tokens: Tokens, media: Media, marks: list[int]) -> _Sample | None:
    """The media of the first row that has some, and its tokens from just before them to just after."""
    ids = tokens.fields.get("input_ids")
    if ids is None:
        return None
    marked = (ids[..., None] == ids.new_tensor(marks)).any(2) if marks else torch.ones_like(ids).bool()
    counts = marked.long().sum(1).tolist()
    row = next((row for row, count in enumerate(counts) if count), None)
    if row is None or any(len(item) * counts[row] % sum(counts) for item in media.inputs.values()):
        return None
    inputs = {
        name: item[: len(item) * counts[row] // sum(counts)].detach().cpu() for name, item in media.inputs.items()
    }
    columns = marked[row].long().nonzero()[:, 0].tolist()
    part = tokens._replace(mask=None).columns(max(0, columns[0] - 1), min(tokens.width, columns[-1] + 2))
    if part.width > _MOST_TOKENS or sum(item.numel() for item in inputs.values()) > _MOST_NUMBERS:
        return None
    inputs = {name: item.float() if item.is_floating_point() else item for name, item in inputs.items()}
    return _Sample(part.map(lambda field: field[row : row + 1].cpu(), 1, part.width), media._replace(inputs=inputs))


def _for_twin(sample: _Sample, special: Mapping[int, int], small: PreTrainedConfig) -> _Sample:
    assert sample.media is not None
    width = sample.tokens.width + 2 * _TEXT
    fields = {
        name: torch.nn.functional.pad(field, (_TEXT, _TEXT), value=0) for name, field in sample.tokens.fields.items()
    }
    ids = ordinary_ids(small, 1, width)
    for column, token in enumerate(sample.tokens.fields["input_ids"][0].tolist(), _TEXT):
        ids[0, column] = special.get(token, int(ids[0, column]))
    fields["input_ids"] = ids
    if "position_ids" in fields:
        fields["position_ids"] = torch.arange(width)[None]
    return _Sample(Tokens.of(fields), sample.media._replace(start=_TEXT, stop=width - _TEXT))


def _facts(findings: Findings, twin: PreTrainedModel, sample: _Sample) -> InputFacts | None:
    """None if the twin does not even run uncached."""
    trials: list[_InputTrials] = []

    def start() -> float:
        trials.append(_InputTrials(findings.fixes.applied_to(twin), findings.route, sample))
        return 0.0

    if not attempt(start)[0]:
        return None
    own, width = trials[0], sample.tokens.width
    text_follows = attempt(own.in_pieces, width - 3, width - 1)[0]
    # Token types may mark a span that attends both ways, so it is also cut in the middle.
    cuts = [(_TEXT - 1,)] if sample.media else [(_TEXT - 1,), (_TEXT + 2,)]
    has_types = any("type" in name for name in sample.tokens.fields)
    return InputFacts(
        text_follows,
        follows_cache=text_follows and all(attempt(own.in_pieces, *cut)[0] for cut in cuts),
        padding=Padding.HOLES if attempt(own.padded)[0] else Padding.RIGHT,
        generates_alike=text_follows and any(own.generate_outcomes())
        if sample.media
        else text_follows or not has_types,
        separates_documents="position_ids" in sample.tokens.fields and attempt(own.separates_documents)[0],
    )


class _InputTrials:
    def __init__(self, twin: PreTrainedModel, route: Route, sample: _Sample) -> None:
        self._twin, self._sample, self._job = twin, sample, Job(twin, twin, route, use_cache=route.caches)
        self._expected = self._uncached(sample.tokens.fields)

    def _uncached(self, fields: Mapping[str, Tensor]) -> Tensor:
        media, first = self._sample.media, next(iter(fields.values()))
        mask = torch.ones(first.shape[:2], dtype=torch.long)
        inputs = {**fields, "attention_mask": mask, **(media.inputs if media else {})}
        main = call(prepared(self._job._replace(use_cache=False)), inputs, None, None).main
        if main.shape[:2] != mask.shape or not torch.isfinite(main).all():
            raise ProbeMismatch("gave no finite row for each token")
        return main

    def _check(self, actual: Tensor, expected: Tensor) -> float:
        error = relative_error(actual, expected, self._expected)
        if not error <= TOLERANCE:
            raise ProbeMismatch(f"was off by {error:.2g} of the largest output")
        return error

    def in_pieces(self, *cuts: int) -> float:
        tokens, media = self._sample
        past, errors = Past(Tokens.empty(1)), []
        for start, stop in zip((0, *cuts), (*cuts, tokens.width)):
            own = media if media and start <= media.start < stop else None
            step = run_step(self._job, past, StepRequest(tokens.columns(start, stop), media=own))
            errors += [self._check(step.output.main, self._expected[:, start:stop])] if start else []
            past = step.past
        return max(errors)

    def padded(self) -> float:
        tokens, media = self._sample
        gap = Tokens(tokens.columns(0, 2).fields, torch.zeros(1, 2, dtype=torch.long), 1, 2)
        first = StepRequest(gap.join(tokens.columns(0, tokens.width - 1)), media=media)
        past = run_step(self._job, Past(Tokens.empty(1)), first).past
        last = run_step(self._job, past, StepRequest(tokens.columns(tokens.width - 1, tokens.width)))
        return self._check(last.output.main, self._expected[:, -1:])

    def separates_documents(self) -> float:
        tokens = self._sample.tokens
        twice = tokens.join(tokens).fields
        main = call(prepared(self._job._replace(use_cache=False)), twice, None, None).main
        return self._check(main[:, tokens.width :], self._expected)

    def generate_outcomes(self) -> Iterator[bool]:
        """Whether the model's own `generate` computes the uncached logits. If only its cache is at fault, it does."""
        for use_cache in (True, False):
            try:
                yield self._generates(use_cache) <= TOLERANCE
            except ProbeMismatch:
                yield False
            except Exception:  # noqa: BLE001 - where upstream's generate fails, there is nothing to differ from
                yield True

    def _generates(self, use_cache: bool) -> float:
        tokens, media = self._sample
        seen: list[Tensor] = []
        with self._twin.register_forward_hook(lambda _, args, output: seen.append(output.logits[:, -1].clone())):
            sequences = self._twin.generate(
                **tokens.fields,
                **(media.inputs if media else {}),
                attention_mask=tokens.full_mask(tokens.device),
                bad_words_ids=[[mark] for mark in placeholders(self._twin.config)] or None,
                max_new_tokens=3,
                min_new_tokens=3,
                do_sample=False,
                num_beams=1,
                use_cache=use_cache,
            )
        new = sequences[:, -3:-1]
        later = {name: field[:, -1:].expand(1, 2) for name, field in tokens.fields.items() if field.dim() == 2}
        later["input_ids"] = new
        if "position_ids" in later:
            later["position_ids"] = later["position_ids"] + torch.tensor([1, 2])
        expected = self._uncached(tokens.join(Tokens.of(later)).fields)[:, -3:]
        return self._check(torch.stack(seen, 1), expected)
