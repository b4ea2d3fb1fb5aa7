"""One call of a model, in the keywords of the installed release."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor

from .._kv.dynamic_cache import empty_cache
from .._kv.layouts import DICTS
from .._kv.past import EncoderInput
from .._model import configs
from .._model.shallow_clone import shallow_clone
from .._model.window_mask import with_window_in_mask
from .._model.wrappers import unwrap
from .output_fixes import fix_t5_attentions, with_every_hidden_state
from .outputs import CallOutput, read_named, read_tuple
from .route import ForwardSignature, InitialCache
from .step import Job


def prepared(job: Job) -> Job:
    """The job with a model that can give what the job asks for."""
    signature = job.route.signature
    if signature.named_outputs and not (job.attentions or job.hidden_states):
        return job
    switches = {}
    if not signature.named_outputs and "output_attentions" not in signature.parameters:
        wanted = {"output_hidden_states": job.hidden_states, "output_attentions": job.attentions}
        if job.use_cache and "use_cache" not in signature.parameters:
            wanted["output_past"] = True
        switches = {name: value for name, value in wanted.items() if getattr(job.inner.config, name) != value}
    eager = job.attentions and getattr(job.inner.config, "_attn_implementation", "eager") != "eager"
    fixes_t5 = job.attentions and signature.seq2seq and not signature.named_outputs
    if not (switches or eager or fixes_t5 or _lacks_a_hidden_state(job)):
        return job
    model = shallow_clone(job.model, eager=eager, **switches)
    if fixes_t5:
        fix_t5_attentions(unwrap(model))
    return job._replace(model=model)


def first_cache(job: Job, inputs: Mapping[str, Tensor]) -> object:
    """The cache to pass in the first call, which has these inputs."""
    route = job.route
    if not job.use_cache or route.initial_cache is InitialCache.NOTHING:
        return None
    if route.initial_cache is InitialCache.EMPTY:
        return empty_cache(route.signature.seq2seq)
    first = inputs["input_ids"] if "input_ids" in inputs else inputs["inputs_embeds"][..., 0].long()
    positions = torch.arange(first.shape[1], device=first.device)
    made = unwrap(job.model).prepare_inputs_for_generation(first, use_cache=True, cache_position=positions)
    return made[route.keyword]


def call(job: Job, inputs: Mapping[str, Any], cache: object, source: EncoderInput | None) -> CallOutput:
    """`inputs` have a decoder-only model's names, whatever the model."""
    signature = job.route.signature
    keywords = {**job.options, **_switches(job)}
    if signature.seq2seq or "labels" in inputs:
        keywords.update((_spelling(name, signature), value) for name, value in inputs.items())
    else:
        keywords.update(inputs)
    if cache is not None:
        keywords[job.route.keyword or ""] = cache
    states = None if source is None else _add_source(job, source, keywords)
    model = shallow_clone(job.model) if job.needs_clone or job.route.changes_itself else job.model
    if job.route.window_in_mask and _outgrows_window(job, inputs, cache):
        model = with_window_in_mask(model)

    def run() -> CallOutput:
        output = model(**keywords)
        if signature.named_outputs:
            return read_named(output, signature)
        return read_tuple(output, "labels" in inputs, states)

    return with_every_hidden_state(unwrap(model), run) if _lacks_a_hidden_state(job) else run()


def _outgrows_window(job: Job, inputs: Mapping[str, Any], cache: object) -> bool:
    if cache is None or job.route.layout is None:  # a cache of the caller's own kind may be the preallocated one
        return False
    mask = inputs.get("attention_mask")
    return mask is None or mask.shape[-1] > (configs.setting(job.inner.config, configs.WINDOW) or 0)


def _spelling(name: str, signature: ForwardSignature) -> str:
    if name == "labels":
        return signature.spelling(name) or name
    if signature.seq2seq and name in ("input_ids", "inputs_embeds", "attention_mask", "position_ids"):
        return "decoder_" + name
    return name


def _switches(job: Job) -> dict[str, bool]:
    signature = job.route.signature
    parameters = signature.parameters
    switches = {}
    use_cache = signature.spelling("use_cache")
    if use_cache or (job.use_cache and signature.is_open and signature.named_outputs):
        switches[use_cache or "use_cache"] = job.use_cache
    if signature.named_outputs and ("return_dict" in parameters or signature.prefers_tuples):
        switches["return_dict"] = True
    if signature.named_outputs or "output_attentions" in parameters:
        if job.hidden_states:
            switches["output_hidden_states"] = True
        if job.attentions:
            switches["output_attentions"] = True
    return switches


def _add_source(job: Job, source: EncoderInput, keywords: dict[str, Any]) -> Tensor | None:
    """Put the encoder's side among the keywords, and give its states if they are known before the call."""
    tokens, has_input = source.tokens, bool(source.tokens.fields or source.signal)
    states = source.states if job.route.reuses_encoder or not has_input else None
    inputs: dict[str, Any] = {**tokens.fields, **source.signal}
    if states is not None and source.signal:  # as in `generate`; some models refuse it beside its encoding
        encoded = {name for name, item in source.signal.items() if item.is_floating_point() and "mask" not in name}
        encoded.add(getattr(job.inner, "main_input_name", ""))
        inputs = {name: item for name, item in inputs.items() if name not in encoded}
    if "input_ids" in job.route.signature.parameters:
        inputs.setdefault("input_ids", None)
    if tokens.width:
        inputs["attention_mask"] = tokens.full_mask(tokens.device if states is None else states.device)
    keywords.update(inputs)
    if not job.route.signature.named_outputs:
        # To 3.0 nothing in the returned tuple marks the encoder's states, so the encoder is called apart.
        model = unwrap(job.model)
        encoder = model.get_encoder() if hasattr(model, "get_encoder") else model.base_model.encoder
        keywords["encoder_outputs"] = encoder(**inputs) if states is None else (states,)
        states = keywords["encoder_outputs"][0]
    elif states is not None:
        from transformers.modeling_outputs import BaseModelOutput

        keywords["encoder_outputs"] = BaseModelOutput(last_hidden_state=states)
    return states


def _lacks_a_hidden_state(job: Job) -> bool:
    return job.hidden_states and job.route.layout is DICTS
