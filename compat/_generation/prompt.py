"""The sequence that generation continues, and how much of it the cache already holds."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

import torch
from torch import Tensor, nn

from .._cache.access import holds_nothing, metadata_of, past_of, with_mask
from .._cache.kvcache import KVCache
from .._forward.arguments import split_mask, take_fields
from .._inputs import IdsLike, Inputs, as_tensor
from .._kv.media import Media, is_media, per_token_names
from .._kv.past import Past, right_padded
from .._kv.state import pick_rows
from .._kv.tokens import Tokens, last_real_columns
from .._model.special_tokens import start_token
from .._model.wrappers import unwrap
from .._probes.profile import Profile
from ..errors import InputError, UnsupportedError
from .speech import OPTIONS as SPEECH_OPTIONS
from .speech import speech_prompt


class Prompt(NamedTuple):
    tokens: Tokens  # the whole sequence; its fields are empty if the cached part is unknown
    ids: Tensor | None  # the whole sequence as ids, if it is known as such
    tail: Tokens  # the part to compute
    cache: KVCache | None  # the part before that
    source: dict[str, Any]  # an encoder-decoder's source, as the caller's keywords
    others: dict[str, Any]  # the model's own keywords
    media: Mapping[str, Tensor] = {}  # those whose placeholders are in the tail
    all_media: Mapping[str, Tensor] = {}

    def for_assistant(self, ids: Tensor, device: torch.device) -> Prompt:
        """The whole prompt on an assistant model's device, without the main model's cache and keywords."""
        tokens = Tokens({"input_ids": ids}, self.tokens.mask, *ids.shape).map(lambda part: part.to(device), *ids.shape)
        source, media = Inputs(self.source).to(device), Inputs(self.all_media).to(device)
        return Prompt(tokens, ids, tokens, None, source, {}, media, media)

    def has_extras_by_row(self, marks: list[int]) -> bool:
        """Whether each of the media and the other tensors has one entry for each row."""
        ids, extras = self.ids, (*self.others.values(), *self.all_media.values())
        if ids is None or any(isinstance(item, Tensor) and item.shape[:1] != ids.shape[:1] for item in extras):
            return False
        return len(set((ids[..., None] == ids.new_tensor(marks)).long().sum((1, 2)).tolist())) == 1

    def rows(self, rows: Tensor) -> Prompt:
        """These rows, which must be equally long, without their padding."""
        pick = pick_rows(rows)
        tokens, source = (
            self.tokens.map(pick, len(rows), self.tokens.width),
            {n: pick(s) for n, s in self.source.items()},
        )
        ids = None if self.ids is None else pick(self.ids)
        others = {name: pick(item) if isinstance(item, Tensor) else item for name, item in self.others.items()}
        media = {name: pick(item) for name, item in self.all_media.items()}
        if tokens.mask is None:
            tail = self.tail.map(pick, len(rows), self.tail.width)
            if media:
                return Prompt(tokens, ids, tokens, None, source, others, media, media)
            return Prompt(tokens, ids, tail, self.cache and self.cache.select(rows), source, others)
        if not tokens.fields or (self.cache is not None and self.cache.input_ids is None):
            raise UnsupportedError("generate must take the padding out here, but the cache does not know its tokens.")
        real = tokens.mask == 1

        def unpadded(item: Tensor) -> Tensor:
            return item[real].view(len(rows), -1, *item.shape[2:])

        media.update({name: unpadded(media[name]) for name in per_token_names(media)})
        tokens = right_padded(tokens, 0)
        return Prompt(tokens, None if ids is None else unpadded(ids), tokens, None, source, others, media, media)


def take_prompt(
    named: Inputs, cache: KVCache | None, options: Mapping[str, Any], profile: Profile, model: nn.Module
) -> Prompt:
    prefix, source, seq2seq = "", {}, profile.route.signature.seq2seq
    speech = {name: named.pop(name) for name in SPEECH_OPTIONS if name in named}
    if seq2seq:
        # The encoder's mask goes with the source: without it, padded rows would attend to their padding.
        names = [name for name in named if not name.startswith("decoder_") and name != "cache_position"]
        prefix, source = "decoder_", {name: named.pop(name) for name in names}
        if not isinstance(source.get("encoder_outputs"), (Tensor, type(None))):
            source["encoder_outputs"] = source["encoder_outputs"][0]
        if "cache_position" not in named:
            cache = _start_decoder(named, source, cache, options, model, speech)
    beside_embeds = named.pop(prefix + "input_ids", None) if prefix + "inputs_embeds" in named else None
    given = Tokens.of(take_fields(named, prefix, None))
    if cache is not None and not cache.length and past_of(cache).state is None and past_of(cache).source is None:
        cache = None
    if cache is not None and holds_nothing(cache) and "cache_position" not in named:
        cache = None
    if cache is not None and cache.batch_size == 1 and cache.length:
        cache = cache.repeat(given.batch)
    mask_name, positions = prefix + "attention_mask", named.pop("cache_position", None)
    mask = named.pop(mask_name, None)

    before = Past(Tokens.empty(given.batch))
    if positions is not None:
        start = _start_of(positions, given, cache)
        cache = cache and cache.keep(start)
        before = before if cache is None or not cache.length else past_of(cache)
    elif cache is not None and cache.length and cache.batch_size != given.batch:
        raise InputError(f"The cache's batch size is {cache.batch_size}, but inputs has {given.batch} rows.")
    before, given = split_mask(mask, mask_name, given, before, cache is not None and metadata_of(cache).mask_assumed)
    whole = before.tokens.join(given)
    if not min(whole.counts()):
        raise InputError("A row of the prompt has no real token.")

    reused = 0 if cache is None else _reusable(cache, whole, before.tokens.width)
    all_media = media = {name: named.pop(name) for name in list(named) if is_media(name, named[name])}
    if cache is not None and positions is None:
        reused, media = _with_same_media(cache, reused, whole, media, profile.placeholders)
    tail = (
        whole.columns(reused, whole.width) if whole.fields else given.columns(reused - before.tokens.width, given.width)
    )
    cache = cache and with_mask(cache.keep(reused), whole.columns(0, reused).mask)
    ids = whole.fields.get("input_ids", beside_embeds)
    if ids is not None and ids.shape != (whole.batch, whole.width):
        raise InputError(f"input_ids and inputs_embeds must stand for the same [{whole.batch}, {whole.width}] tokens.")
    return Prompt(whole, ids, tail, cache, source, dict(named), media, all_media)


def _start_decoder(
    named: Inputs,
    source: Mapping[str, Any],
    cache: KVCache | None,
    options: Mapping[str, Any],
    model: nn.Module,
    speech: Mapping[str, Any],
) -> KVCache | None:
    """As upstream does, put the start token before a decoder prompt that lacks it."""
    if "decoder_inputs_embeds" in named:
        return cache
    inner = unwrap(model)
    main = next((item for item in source.values() if isinstance(item, Tensor)), None)
    if main is None and cache is None:
        raise InputError("An encoder-decoder needs a source as inputs.")
    batch = len(main) if main is not None else cache.batch_size if cache is not None else 0
    start = torch.tensor(start_token(options), device=inner.device if main is None else main.device)
    start = start.view(-1, 1).expand(batch, 1)
    ids, mask = named.get("decoder_input_ids"), named.get("decoder_attention_mask")
    if ids is None:
        settings = getattr(inner, "generation_config", None) or inner.config
        with torch.no_grad():
            named["decoder_input_ids"], detected = speech_prompt(model, settings, start, source, speech)
        return cache or detected
    if speech:
        raise InputError(f"decoder_input_ids already say what {' and '.join(speech)} would.")
    first = (
        ids[:, :1]
        if mask is None or mask.shape != ids.shape
        else ids.gather(1, (mask.cumsum(1) == 0).sum(1, True).clamp(max=ids.shape[1] - 1))
    )
    # Whisper's prompts may begin with earlier text, and have the start token after that.
    if len(ids) == batch and bool((first != start).all()) and not ("input_features" in source and (ids == start).any()):
        named["decoder_input_ids"] = torch.cat([start, ids], 1)
        if mask is not None:
            named["decoder_attention_mask"] = torch.cat([torch.ones_like(mask[:, :1]), mask], 1)
    return cache


def _start_of(cache_position: IdsLike, tail: Tokens, cache: KVCache | None) -> int:
    positions = as_tensor(cache_position, "cache_position").flatten().tolist()
    if not positions or positions != list(range(int(positions[0]), int(positions[0]) + tail.width)) or positions[0] < 0:
        raise InputError(f"cache_position must count up by one over the {tail.width} tokens given, but is {positions}.")
    held = 0 if cache is None else cache.length
    if positions[0] > held:
        raise InputError(f"cache_position starts at {positions[0]}, but the cache ends at {held}: there is a gap.")
    return int(positions[0])


def _reusable(cache: KVCache, whole: Tokens, tail_start: int) -> int:
    """The length of the longest prefix that the cache really holds, leaving each row's last real token to compute."""
    held, device = past_of(cache).tokens, past_of(cache).device
    mask = whole.full_mask(device)
    most = int(last_real_columns(mask).min())
    if not held.fields or not whole.fields:
        # Nothing to compare: like upstream, take the cache for the start of the sequence.
        if held.width > whole.width:
            raise InputError(
                f"The cache holds {held.width} tokens that it does not know, and inputs only {whole.width}."
            )
        if not metadata_of(cache).mask_assumed and not torch.equal(held.full_mask(device), mask[:, : held.width]):
            raise InputError("attention_mask does not start with the mask that the cache was computed with.")
        if most < tail_start:
            raise InputError("A row has no real token in the tail, and the cache does not know its tokens.")
        return min(held.width, most)
    if held.fields.keys() != whole.fields.keys():
        return 0
    width = min(held.width, most)
    same = held.full_mask(device)[:, :width] == mask[:, :width]
    for name, field in held.fields.items():
        equal = field[:, :width] == whole.fields[name][:, :width].to(device)
        same &= (equal.all(2) if equal.dim() == 3 else equal) | (mask[:, :width] == 0)
    return common_length(same.all(0)) if width else 0


def _with_same_media(
    cache: KVCache, reused: int, whole: Tokens, media: dict[str, Tensor], marks: list[int]
) -> tuple[int, dict[str, Tensor]]:
    """Equal ids are not enough where they mark an image or audio. Gives what is reusable, and the media after it."""
    held = past_of(cache).media
    if held is not None and reused >= held.stop:
        rest = held.rest_of(media)
        if rest is not None and (not rest or whole.batch == 1):
            return reused, rest
    if media and not past_of(cache).tokens.fields and cache.length:
        raise UnsupportedError("The cache does not know which images or audio it holds. Use cache_position and a tail.")
    starts = [held.start] if held else []
    if media:
        starts.append(Media.of(media, whole.fields.get("input_ids"), marks, 0, whole.width).start)
    return min(reused, *starts, whole.width), media


def common_length(same: Tensor) -> int:
    """How many of the leading entries are true."""
    return int(same.long().cumprod(0).sum())
