"""`forward`: run new tokens after a cache."""

from __future__ import annotations

import torch
from torch import nn

from .._cache.access import as_kvcache, metadata_of, release, usable_past
from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata
from .._execution.executor import run_step
from .._execution.step import StepRequest
from .._inputs import Inputs, InputsLike, moved_in_place, named_inputs
from .._kv.media import Media, is_media
from .._kv.past import Past
from .._kv.tokens import DOCUMENT_STARTS, Tokens
from .._model.tracing import is_exporting
from .._probes.inspection import Inspection, inspect_model
from .._probes.profile import Profile
from ..errors import InputError
from . import arguments
from .encoder_input import decoder_ids_for, take_source
from .job import make_job
from .output import ForwardOutput, make_output


def forward(
    model: nn.Module,
    inputs: InputsLike | None = None,
    *,
    cache: KVCache | object | None = None,
    donate: bool = False,
    rollback: bool = False,
    **kwargs: object,
) -> ForwardOutput:
    """Run new tokens after a cache. The result is that of the uncached forward of all the tokens.

    Args:
        model: A transformers model, which may be wrapped by PEFT, `torch.compile` or data parallelism.
        inputs: The new tokens: ids, or a mapping such as `encode` gives. For an encoder-decoder this is the source,
            and `decoder_input_ids` are the new tokens.
        cache: A `KVCache`, or a cache that the model returned. It is not changed.
        donate: Give up `cache`, so that its memory is freed as the new cache grows.
        rollback: Keep the tokens that leave a sliding window, so that `drop` costs nothing.
        **kwargs: The model's own keywords, in their newest spelling. `attention_mask` may cover the new tokens, or the
            cache and the new tokens.

    Returns:
        The outputs for the new tokens, and a cache of all the tokens.

    Raises:
        InputError: An argument is wrong, or the cache does not fit the model.
        UnsupportedError: This model has no right way to do it on this release.
    """
    inspection = inspect_model(model)
    inner, profile, weights = inspection[:3]
    named = named_inputs(inputs, **kwargs)
    arguments.check_keywords(named, model, profile)
    moved_in_place(named, weights.device)
    kvcache = as_kvcache(cache, inner)
    past, request = _take_request(named, kvcache, inspection)
    job = make_job(model, inspection, named, rollback)
    if donate and isinstance(cache, KVCache):
        release(cache)
        past, request = past.with_own_layer_list(), request._replace(donated=True)

    step = run_step(job, past, request)
    output = make_output(step, job, request)
    if profile.route.causal is not False:
        metadata = CacheMetadata.of(inspection, weights.dtype, step.rope_regime)
        output.cache = KVCache(step.past, metadata, step.output.cache)
    return output


def _take_request(named: Inputs, cache: KVCache | None, inspection: Inspection) -> tuple[Past, StepRequest]:
    """Remove from `named` all that describes tokens, and check it against the cache."""
    model, profile, weights = inspection[:3]
    past = Past(Tokens.empty(1)) if cache is None else usable_past(cache, inspection)
    metadata = CacheMetadata() if cache is None else metadata_of(cache)
    labels, logits_to_keep = arguments.take_labels(named, profile), arguments.take_logits_to_keep(named)
    # With images or audio among the inputs, ids outside the vocabulary may mark their places.
    media_names = [name for name, item in named.items() if is_media(name, item)]
    vocabulary = None if media_names else weights.vocabulary

    signature, prefix, source = profile.route.signature, "", None
    if signature.seq2seq:
        source = take_source(named, past, profile, vocabulary)
        prefix, vocabulary = "decoder_", arguments.decoder_vocabulary(model, vocabulary)
        if labels is not None and not past.tokens.width and "decoder_inputs_embeds" not in named:
            named.setdefault("decoder_input_ids", decoder_ids_for(labels, model, signature.pad_id).to(labels.device))
    new = Tokens.of(arguments.take_fields(named, prefix, vocabulary))
    mask_name = prefix + "attention_mask"
    past = past.sized_for(new.batch)
    if "position_ids" in new.fields and mask_name not in named and profile.route.causal and not signature.seq2seq:
        new = _with_document_starts(new, past, profile)
    past, new = arguments.split_mask(named.pop(mask_name, None), mask_name, new, past, metadata.mask_assumed)
    if not past.tokens.width:
        new = new.cloned()  # the cache will keep these, and the caller may write to them
    if source is not None:
        past = arguments.with_source(past, source, new)
    arguments.check_cache_position(named, past, new)
    arguments.check_length(past.tokens, new, profile.position_limit, profile.name)
    media = None
    if media_names and source is None:
        given = {name: named.pop(name).clone() for name in media_names}
        media = Media.of(given, new.fields.get("input_ids"), profile.placeholders, past.tokens.width, new.width)
    if labels is not None:
        if logits_to_keep:
            raise InputError("labels need the logits of every token, so they cannot go with logits_to_keep.")
        labels = arguments.aligned_labels(labels, new, profile, vocabulary)
    return past, StepRequest(new, labels, logits_to_keep, media, metadata.rope_regime)


def _with_document_starts(new: Tokens, past: Past, profile: Profile) -> Tokens:
    """With no mask, positions that start again mark a new document. Some models take any jump for one."""
    if (past.tokens.width and DOCUMENT_STARTS not in past.tokens.fields) or is_exporting():
        return new
    positions = new.fields["position_ids"]
    before = past.tokens.fields["position_ids"][:, -1:] if past.tokens.width else positions[:, :1] - 1
    steps = positions - torch.cat([before, positions[:, :-1]], 1)
    if not past.tokens.width and not bool((steps != 1).any()):
        return new
    starts = steps != 1 if profile.input_facts(past, new, None).separates_documents else steps < 1
    is_packed = past.tokens.width or bool(starts.any())
    return new._replace(fields={**new.fields, DOCUMENT_STARTS: starts.long()}) if is_packed else new
