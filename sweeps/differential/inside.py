"""The calls that reach inside a model, beside what its layers do in a plain forward."""

import torch
from comparisons import IDS, Differs, compare

import compat

WIDTH = 24  # past each threshold


def check_replay(subject):
    model, inputs, outputs = subject.fresh(), subject.inputs(IDS[:2, :WIDTH]), []
    hidden, calls = compat.layer_calls(model, inputs)
    plain = subject.fresh()
    for layer in compat.decoder_layers(plain):
        layer.register_forward_hook(lambda _, args, result: outputs.append(compat.layer_output(result).clone()))
    plain(**inputs, **subject.uncached)
    if len(calls) != len(outputs):
        raise Differs(f"{len(calls)} calls stand for {len(outputs)} layers")
    for number, (call, expected) in enumerate(zip(calls, outputs)):
        hidden = call(hidden)
        compare(f"layer {number}", hidden, expected)


def check_hooks(subject, part):
    """A hook that returns what it is given changes nothing, and is told where the tokens are."""
    model, inputs, starts = subject.fresh(), subject.inputs(IDS[:2, :WIDTH]), set()

    def give_input(call):
        starts.add(call.start)
        return call.hidden_states.clone()

    with compat.hook(model, part, before=give_input, after=lambda call: call.output.clone()):
        logits = model(**inputs, **subject.uncached, return_dict=True).logits
    compare("with hooks, the logits are", logits[:, -WIDTH:], subject.plain(IDS[:2, :WIDTH]))
    if starts != {0}:
        raise Differs(f"the hooks saw the starts {starts}")


def check_rotary(subject):
    """Beside the embeddings that a plain forward gives the last layer's attention, or that this computes."""
    model, seen = subject.fresh(), []
    modules = compat.attention_layers(model)
    layer = max((number for number, module in enumerate(modules) if module is not None), default=0)
    first = int(model.config.model_type == "paligemma")  # it counts from one
    actual = compat.rotary(model, torch.arange(first, first + WIDTH)[None], layer)
    modules[layer].register_forward_pre_hook(
        lambda _, args, keywords: seen.extend([*args, keywords.get("position_embeddings")]), with_kwargs=True
    )
    if hasattr(modules[layer], "rotary_emb"):
        modules[layer].rotary_emb.register_forward_hook(lambda _, args, result: seen.append(result))
    model(**subject.inputs(IDS[:1, :WIDTH]), **subject.uncached)
    pairs = [item for item in seen if isinstance(item, (tuple, list))]
    if not pairs:
        raise Differs("its attention has no rotary embeddings")
    for own, expected in zip(actual, pairs[-1]):
        compare("the rotary embeddings are", own[0], expected.reshape(-1, expected.shape[-1])[:WIDTH])


CHECKS = {
    "`layer_calls`": check_replay,
    "`rotary`": check_rotary,
    **{
        f"`hook`, {part}": lambda subject, part=part: check_hooks(subject, part)
        for part in ("layer", "attention", "mlp")
    },
}
