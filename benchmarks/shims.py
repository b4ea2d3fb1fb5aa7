"""The small calls, and what `compat.legacy` adds to code that does not need it."""

import io
import tempfile

import plain
import torch
import transformers
from measuring import compare, row, seconds

import compat


def _quickly(name, ours, theirs):
    compare(name, ours, theirs, budget=0.3)


def calls():
    model, ids = plain.tiny_llama(), plain.ids(1, 8)
    config, result = model.config, (ids, None)
    _quickly(
        "`call(model)`, tiny Llama",
        lambda: compat.call(model, ids, use_cache=False),
        lambda: model(ids, use_cache=False),
    )
    with tempfile.TemporaryDirectory() as folder:
        make = transformers.GenerationConfig
        _quickly("`call(GenerationConfig)`", lambda: compat.call(make, max_length=5), lambda: make(max_length=5))
        model.save_pretrained(folder)
        load = transformers.AutoConfig.from_pretrained
        _quickly(
            "`call(from_pretrained)`", lambda: compat.call(load, folder, token=None), lambda: load(folder, token=None)
        )
    _quickly("`describe`, against `config.to_dict`", lambda: compat.describe(model), config.to_dict)
    _quickly("`decoder_layers`", lambda: compat.decoder_layers(model), lambda: model.get_decoder().layers)
    _quickly("`language_model`", lambda: compat.language_model(model), model.get_decoder)
    _quickly("`layer_output`", lambda: compat.layer_output(result), lambda: result[0])
    _quickly("A name in `compat.transformers`", lambda: compat.transformers.Conv1D, lambda: transformers.Conv1D)
    if not plain.HAS_TUPLES:
        cache, keys = plain.step(model, ids, None), torch.zeros(1, 2, 0, 8)
        _quickly(
            "`update_cache`", lambda: compat.update_cache(cache, keys, keys, 0), lambda: cache.update(keys, keys, 0)
        )
        _quickly("`cache_length`", lambda: compat.cache_length(cache), cache.get_seq_length)
    _torch(model)


def _torch(model):
    ours, file, x = compat.torch, io.BytesIO(), torch.arange(100)
    torch.save(model.state_dict(), file)

    def within(manager, *arguments):
        def enter():
            with manager(*arguments):
                pass

        return enter

    saved = file.getvalue()
    _quickly("`torch.load`", lambda: ours.load(io.BytesIO(saved)), lambda: torch.load(io.BytesIO(saved)))
    _quickly("`torch.autocast`", within(ours.autocast, "cpu"), within(torch.autocast, "cpu"))
    _quickly("`torch.inference_mode`", within(ours.inference_mode), within(torch.inference_mode))
    _quickly("`torch.floor_divide`", lambda: ours.floor_divide(x, 3), lambda: torch.floor_divide(x, 3))
    _quickly("`torch.default_device`", ours.default_device, torch.get_default_device)
    _quickly("`torch.index`", lambda: ours.index(x, [1, 2]), lambda: x[[1, 2]])


def legacy():
    model, token, times = plain.tiny(), plain.ids(1, 1), ([], [])
    for _ in range(20):
        with compat.legacy.enable():
            times[0].append(min(seconds(lambda: model(token)) for _ in range(20)))
        times[1].append(min(seconds(lambda: model(token)) for _ in range(20)))
    row("A call of tiny GPT-2 with `legacy` on", *(1e3 * min(each) for each in times), "ms")
    with tempfile.TemporaryDirectory() as folder:
        plain.real(plain.CHAT).save_pretrained(folder)
        compare(
            "`legacy.load_model`, SmolLM2-135M",
            lambda: compat.legacy.load_model(folder),
            lambda: transformers.AutoModelForCausalLM.from_pretrained(folder),
        )


def hooks():
    """The layers do nothing, so that the time is that of their hooks."""
    if plain.HAS_TUPLES:
        return
    count, ids = 200, plain.ids(1, 1)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 60000}
    ours, theirs = (transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=count, **sizes)) for _ in "ab")
    for layer in (*ours.layers, *theirs.layers):
        layer.forward = lambda hidden_states, **_: hidden_states
    compat.hook(ours, "layer", after=lambda call: call.output)
    for layer in theirs.layers:
        layer.register_forward_hook(lambda module, args, keywords, output: output, with_kwargs=True)
    compare(
        f"`hook` on {count} empty layers, against torch's",
        lambda: ours(ids, use_cache=False),
        lambda: theirs(ids, use_cache=False),
    )
