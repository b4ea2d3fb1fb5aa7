"""What a model class's own `generate` does on a twin, beside the uncached forward."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._model.generate_overrides import bypass_override
from .._model.special_tokens import special_token_ids, start_token
from .isolation import in_experiment, isolated
from .profile import Profile
from .trials import PREFIX, ROWS, ProbeHarness, ProbeMismatch, describe_failure
from .twin import twin_of

_STEPS = 4


class GenerateFault(NamedTuple):
    outcome: str
    is_mismatch: bool  # it ran, and gave other logits or tokens


def own_generate_fault(
    profile: Profile, cache_implementation: str | None = None, padded: bool = False, use_cache: bool = True
) -> GenerateFault | None:
    """None if nothing goes wrong, or if there is no twin to try."""

    def trial() -> GenerateFault | None:
        try:
            _try_own_generate(profile, cache_implementation, padded, use_cache)
        except Exception as error:  # noqa: BLE001 - whatever upstream raises, this way does not work
            return GenerateFault(describe_failure(error), isinstance(error, ProbeMismatch))
        return None

    if in_experiment():  # or each twin would ask for another
        return None
    key, faults = (cache_implementation, padded, use_cache), profile.findings.generate_faults
    if key not in faults:
        faults[key] = None if profile.findings.twin_config is None else isolated(trial)
    fault: GenerateFault | None = faults[key]
    return fault


def generates_its_own_way(profile: Profile) -> bool:
    """Whether `generate` is more than a loop over `forward`. A difference that only its cache makes is a fault."""
    if profile.findings.cache.windows_new_tokens:
        return True
    faults = (own_generate_fault(profile, use_cache=use_cache) for use_cache in (False, True))
    return all(fault is not None and fault.is_mismatch for fault in faults)


def _try_own_generate(profile: Profile, cache_implementation: str | None, padded: bool, use_cache: bool) -> None:
    findings = profile.findings
    with twin_of(findings.twin_class(), findings.twin_config) as built:
        twin = findings.fixes.applied_to(built)
        harness = ProbeHarness(twin, findings.route)
        prompt, source = harness.ids[:, :PREFIX], harness.start().source
        options: dict[str, Any] = {"cache_implementation": cache_implementation} if cache_implementation else {}
        options.update({} if use_cache else {"use_cache": False})
        gap = 2 if padded else 0
        ids = torch.cat([harness.other_ids[:, :gap], prompt], 1)
        mask = (torch.arange(gap + PREFIX) >= gap).long().repeat(ROWS, 1)
        if source is None:
            options.update(input_ids=ids, attention_mask=mask)
        else:
            from transformers.modeling_outputs import BaseModelOutput

            options.update(source.tokens.fields or {"encoder_outputs": BaseModelOutput(source.states)})
            options.update({"attention_mask": source.tokens.full_mask(ids.device)} if source.tokens.width else {})
            options.update(decoder_input_ids=ids, **({"decoder_attention_mask": mask} if padded else {}))
            options["decoder_start_token_id"] = start_token({"bos_token_id": 0, **special_token_ids(twin)})
        has_settings = getattr(twin, "generation_config", None) is not None
        if has_settings:
            twin.generation_config = type(twin.generation_config)()
        bypass_override(twin)
        seen: list[Tensor] = []
        twin.register_forward_hook(lambda module, args, output: seen.append(output.logits[:, -1].clone()))
        length, given = ids.shape[1] + _STEPS, ids.clone()
        sequences = twin.generate(
            pad_token_id=0, max_length=length, min_length=length, do_sample=False, num_beams=1, **options
        )
        starts = (0,) if source is None else (0, 1)  # a decoder's start token may be put first
        if not any(torch.equal(sequences[:, start : start + ids.shape[1]], given) for start in starts):
            raise ProbeMismatch("changed the prompt")
        actual = torch.stack(seen, 1)
        harness.check(actual, harness.uncached(sequences[:, gap:-1]).main[:, -len(actual[0]) :])
        if has_settings and not torch.equal(actual.argmax(2), sequences[:, -len(actual[0]) :]):
            raise ProbeMismatch("chose other tokens than the likeliest")
