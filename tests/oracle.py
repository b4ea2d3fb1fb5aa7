"""What the right answers are: plain upstream calls with no cache and no padding. Nothing here uses compat."""

import copy
import inspect

import tiny
import torch

SOURCE = tiny.ids(1, 5, seed=99)


def is_seq2seq(model):
    return model.config.model_type in ("bart", "t5", "marian", "whisper")


def source_for(model, rows, source=SOURCE):
    """The encoder's input as keywords; for Whisper, audio features that follow from the ids."""
    if model.config.model_type != "whisper":
        return {"input_ids": source.expand(rows, -1).contiguous()}
    features = (source.sum(1).view(-1, 1, 1) * torch.arange(60.0).view(6, 10)).sin()
    return {"input_features": features.to(next(model.parameters()).dtype).expand(rows, -1, -1)}


def plain(model, ids, source=SOURCE, **keywords):
    """Upstream's output for whole, unpadded rows."""
    parameters = inspect.signature(model.forward).parameters
    if "use_cache" in parameters:
        keywords.setdefault("use_cache", False)
    if tiny.released("3.1"):
        keywords["return_dict"] = True
    if is_seq2seq(model):
        keywords.update(source_for(model, len(ids), source), decoder_input_ids=ids.contiguous())
        if model.config.model_type in ("bart", "marian") and not keywords.get(
            "use_cache"
        ):  # to 3.5 it would mask the pad id
            keywords.setdefault("decoder_attention_mask", torch.ones_like(ids))
        return model(**keywords)
    if model.config.model_type in ("opt", "bloom"):  # early releases of both need a mask
        keywords.setdefault("attention_mask", torch.ones_like(ids))
    return model(input_ids=ids.contiguous(), **keywords)


def logits(model, ids, source=SOURCE):
    return plain(without_known_faults(model), ids, source)[0]


def without_known_faults(model):
    """A copy whose settings make up for the release's own faults, as tests/changes/test_faults.py shows them."""
    family = model.config.model_type
    is_wider = family == "mistral" and (tiny.released(before="4.35") or tiny.released("4.39", "4.42"))
    is_ignored = family == "gemma2" or (family == "mistral" and tiny.released("4.36", "4.39"))  # by SDPA
    if not is_wider and not (is_ignored and model.config._attn_implementation == "sdpa"):
        return model
    config = copy.deepcopy(model.config)
    config.sliding_window -= is_wider
    keywords = {"attn_implementation": "eager"} if tiny.released("4.36") else {}
    with torch.random.fork_rng(devices=[]):
        other = type(model)._from_config(config, **keywords).to(model.device, model.dtype).eval()
    other.load_state_dict(model.state_dict())
    return other


def greedy(model, prompt, count, source=SOURCE, ends=(), adjust=lambda ids, scores: scores):
    """The new tokens of one unpadded row, by an uncached argmax loop."""
    ids = list(map(int, prompt))
    while len(ids) < len(prompt) + count and not (len(ids) > len(prompt) and ids[-1] in ends):
        ids.append(int(adjust(ids, logits(model, torch.tensor([ids]), source)[0, -1].detach()).argmax()))
    return ids[len(prompt) :]


def native_cache(model, ids):
    """The cache that upstream itself returns for these tokens."""
    keywords = {"use_cache": True} if tiny.released("2.9") else {}
    if model.config.model_type != "bart" or tiny.released("4.1"):
        output = plain(model, ids, **keywords)
        return output.past_key_values if tiny.released("3.1") else output[1]
    keywords = keywords or {"generation_mode": True}
    name, cache = "past_key_values" if tiny.released("3.1") else "decoder_cached_states", None
    model.model.decoder.output_past = True
    for stop in range(1, ids.shape[1] + 1):
        output = plain(model, ids[:, :stop], **keywords, **{name: cache})
        cache = output.past_key_values if tiny.released("3.1") else output[1][1]
    return cache


def resume(model, ids, cache):
    """Upstream's logits for the last of `ids`, given its own kind of cache for the others."""
    family = model.config.model_type
    old_names = {"gpt2": "past", "bart": "decoder_cached_states", "t5": "decoder_past_key_value_states"}
    keywords = {"past_key_values" if tiny.released("3.1") else old_names[family]: cache}
    if tiny.released("2.9"):
        keywords["use_cache"] = True
    elif family == "bart":
        keywords["generation_mode"] = True
    if family in ("opt", "bloom"):
        keywords["attention_mask"] = torch.ones_like(ids)
    takes_all = family == "bart" and tiny.released(before="4.1")
    return plain(model, ids if takes_all else ids[:, -1:], **keywords)[0][:, -1]


def assert_close(actual, expected, tolerance=1e-4):
    """compat's first promise: within 1e-4 of the largest value."""
    assert actual.shape == expected.shape
    assert float((actual - expected).detach().abs().max()) <= tolerance * float(expected.detach().abs().max())


def assert_rows_as_alone(model, actual, ids, mask):
    """`actual` belongs to the last columns; each real token must have the logits that its row gives alone."""
    for row in range(len(ids)):
        new = mask[row, -actual.shape[1] :] == 1
        if new.any():
            expected = logits(model, ids[row][mask[row] == 1][None])[0]
            assert_close(actual[row][new], expected[-int(new.sum()) :])


class TokenCounter:
    """Counts the columns that reach the first decoder layer, and the runs of the encoder."""

    def __init__(self, model):
        self.columns, self.tokens, self.encoder_runs = 0, 0, 0
        stacks = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.ModuleList)}
        top = {name: stack for name, stack in stacks.items() if not any(part.isdigit() for part in name.split("."))}
        for name, stack in top.items():
            stack[0].register_forward_hook(self._encoder if "encoder" in name else self._decoder)
        self._time_first = model.config.model_type in ("bart", "marian") and tiny.released(before="4.1")

    def _decoder(self, module, args, output):
        shape = (output if isinstance(output, torch.Tensor) else output[0]).shape
        self.columns += shape[0 if self._time_first else 1]
        self.tokens += shape[0] * shape[1]

    def _encoder(self, module, args, output):
        self.encoder_runs += 1
