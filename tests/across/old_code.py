"""Runs inside a cell.

`export ROOT FAMILY...` makes checkpoints that bring the installed release's own model code, and records what that
release computes from them. `check OUTPUT WAY FOLDER...` loads them with compat.legacy, and writes what differs.
"""

import inspect
import json
import re
import sys
import traceback
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import oracle
import tiny
import torch
import transformers
from safetensors.torch import save_file

import compat

IDS = torch.cat([tiny.ids(2, 6), torch.full((2, 1), 9)], 1)
STEPS = 6
GREEDY = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": tiny.VOCABULARY, "pad_token_id": tiny.PAD}
SETTINGS = {
    "llama": {"rope_theta": 50.0} if tiny.released("4.33") else {},
    "gemma2": {"attn_logit_softcapping": 0.5},
}


def auto_class(family):
    kind = "MaskedLM" if "bert" in family else "Seq2SeqLM" if family in ("t5", "bart", "marian") else "CausalLM"
    return f"AutoModelFor{kind}"


def as_own_code(file, package):
    """The file as its author would keep it outside transformers."""

    def absolute(match):
        return f"from {resolve_name(match[1], package)} import"

    text = re.sub(r"from (\.\.[.\w]*) import", absolute, file.read_text(encoding="utf-8"))
    # The loader asks for every package that a file names, even under a condition.
    return re.sub(r"(?m)^( +)from (flash_attn|mamba_ssm|causal_conv1d)\b.*$", r"\1pass", text)


def batches(model):
    mask = tiny.mask("1111111", "1111000" if oracle.is_seq2seq(model) or not can_generate(model) else "0001111")
    return {"padded": (IDS.masked_fill(mask == 0, tiny.PAD), mask), "unpadded": (IDS[:1], mask[:1])}


def can_generate(model):
    return "MaskedLM" not in type(model).__name__


def observe(model):
    seen = {}
    for name, (ids, mask) in batches(model).items():
        decoder = {"decoder_input_ids": tiny.prompts(*ids.shape)} if oracle.is_seq2seq(model) else {}
        output = model(input_ids=ids, attention_mask=mask, output_hidden_states=True, **decoder)
        states = output.decoder_hidden_states if decoder else output.hidden_states
        seen[f"{name} logits"], seen[f"{name} states"] = output.logits[mask == 1], states[1][mask == 1]
        if can_generate(model):
            counter = oracle.TokenCounter(model)
            result = model.generate(
                ids, attention_mask=mask, output_scores=True, return_dict_in_generate=True, **GREEDY
            )
            seen[f"{name} tokens"], seen[f"{name} scores"] = result.sequences, torch.stack(result.scores)
            seen[f"{name} columns computed"] = torch.tensor(counter.columns)
    if can_generate(model) and model.config.model_type != "mamba":  # whose state no release of 4.x reorders
        seen["beams"] = model.generate(IDS[:1], num_beams=2, length_penalty=0.0, **GREEDY)
    return seen


def export(folder, family):
    model = tiny.build(family, **SETTINGS.get(family, {}))
    config_class, file = type(model.config), Path(inspect.getfile(type(model)))
    folder.mkdir(parents=True)
    (folder / "__init__.py").touch()
    for source in (file, Path(inspect.getfile(config_class))):
        (folder / source.name).write_text(as_own_code(source, type(model).__module__.rpartition(".")[0]), "utf-8")
    save_file(
        {name: weight.detach() for name, weight in model.named_parameters()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    classes = {"AutoConfig": config_class, auto_class(family): type(model)}
    auto_map = {auto: f"{own.__module__.rpartition('.')[2]}.{own.__name__}" for auto, own in classes.items()}
    # No release of 4.x would load it as bfloat16 unasked.
    dtype = {"torch_dtype": "bfloat16"} if tiny.released(before="5") else {}
    config = {**json.loads(model.config.to_json_string()), "architectures": [type(model).__name__], **dtype}
    config.pop("_attn_implementation_autoset", None)
    (folder / "config.json").write_text(json.dumps({**config, "auto_map": auto_map}))
    plain = type(model).from_pretrained(folder).eval()
    (folder / "expected.json").write_text(json.dumps({name: value.tolist() for name, value in observe(plain).items()}))


def load(folder, way):
    if way == "load_model":
        return compat.legacy.load_model(folder, trust_remote_code=True)
    auto, path = list(json.loads((folder / "config.json").read_text())["auto_map"].items())[-1]
    with compat.legacy.enable():
        if way == "remote":
            return getattr(transformers, auto).from_pretrained(folder, trust_remote_code=True)
        sys.path.append(str(folder.parent))
        module, name = path.split(".")
        return getattr(import_module(f"{folder.name}.{module}"), name).from_pretrained(folder)


def differences(folder, way):
    model = load(folder, way)
    assert not type(model).__module__.startswith("transformers."), "a built-in class was loaded"
    expected, found = json.loads((folder / "expected.json").read_text()), observe(model)
    if way == "load_model":
        found.update(through_compat(model))
    for name, value in found.items():
        wanted = torch.tensor(expected[name.replace(" through compat", "")])
        if value.shape != wanted.shape or not (value - wanted).abs().max() <= 1e-4 * wanted.is_floating_point():
            yield f"{name}: {value.flatten()[-4:].tolist()} is not {wanted.flatten()[-4:].tolist()}"


def through_compat(model):
    """Against the uncached forward, which the other checks hold to the old release's."""
    ids = IDS[:1]
    if not can_generate(model):
        return {"unpadded logits through compat": compat.forward(model, ids).logits[0]}
    start = [tiny.START] if oracle.is_seq2seq(model) else ids[0].tolist()
    tokens = torch.cat(list(compat.stream(model, ids, max_new_tokens=STEPS, eos_token_id=None)), 1)
    assert tokens.tolist() == [oracle.greedy(model, start, STEPS, source=ids)], "compat.stream gave other tokens"
    assert compat.probe(model).route != "recompute" or "gemma" in model.config.model_type, "it recomputes"
    return {}


def report(folder, way):
    try:
        return list(differences(folder, way))
    except Exception:  # noqa: BLE001 - it is reported, and the other folders go on
        return [traceback.format_exc()[-1500:]]


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[1] == "export":
        for family in sys.argv[3:]:
            export(Path(sys.argv[2], f"{family}_{transformers.__version__.replace('.', '_')}"), family)
    else:
        reports = {Path(folder).name: report(Path(folder), sys.argv[3]) for folder in sys.argv[4:]}
        Path(sys.argv[2]).write_text(json.dumps(reports))
