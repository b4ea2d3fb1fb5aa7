"""Runs inside a cell. `save FOLDER` uses plain upstream code; `load FOLDER...` reads other cells' work with compat."""

import json
import sys
from pathlib import Path

import oracle
import samples
import tiny
import torch
import transformers

import compat

IDS = tiny.ids(1, 12) % 50 + 4
TEXT = "the ferry  left , then é"
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8}
_LONG = {"short_factor": [1.5, 2.0, 2.5], "long_factor": [3.0, 4.0, 5.0]}
_ONE_KV = {"num_key_value_heads": 4}
# name: (the first release with its features, the family, settings in the spelling of 4.x)
CASES = {
    **{family: ("0", family, {}) for family in ("gpt2", "bart", "t5", "bert", "roberta", "opt", "bloom", "gptj")},
    **{family: ("0", family, {}) for family in ("gpt_neo", "gpt_bigcode", "mpt", "mixtral", "mamba", "qwen3")},
    **{family: ("0", family, {}) for family in ("gpt_oss", "deepseek_v3", "jamba", "lfm2", "qwen3_next", "falcon")},
    "marian": ("3.5", "marian", {}),
    "gpt2 in float16": ("0", "gpt2", {}),
    "gpt2 scaled by layer": ("4.12", "gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "gpt2 untied": ("3.1", "gpt2", {"tie_word_embeddings": False}),
    "t5 v1.1": ("4.0", "t5", {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}),
    "t5 with a shallow decoder": ("3.3", "t5", {"num_decoder_layers": 2}),
    "llama": ("0", "llama", _ONE_KV),
    "llama grouped": ("4.31", "llama", {"num_key_value_heads": 2}),
    "llama theta": ("4.33", "llama", {**_ONE_KV, "rope_theta": 50.0}),
    "llama biased": ("4.34", "llama", {**_ONE_KV, "attention_bias": True}),
    "llama linear": ("4.31", "llama", {**_ONE_KV, "rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama 3": ("4.43", "llama", {"rope_theta": 50.0, "rope_scaling": {"rope_type": "llama3", **_LLAMA3}}),
    "llama yarn": ("4.43", "llama", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}),
    "mistral theta": ("0", "mistral", {"rope_theta": 50.0, "sliding_window": 20}),
    "neox partial": ("0", "gpt_neox", {"rotary_pct": 0.7, "rotary_emb_base": 50}),
    "qwen2 theta": ("0", "qwen2", {"rope_theta": 50.0}),
    "qwen2 sliding": ("4.53", "qwen2", {"use_sliding_window": True, "max_window_layers": 1}),
    "phi3 long": ("0", "phi3", {"original_max_position_embeddings": 8, "rope_scaling": {"type": "longrope", **_LONG}}),
    "gemma2": ("0", "gemma2", {"rope_theta": 50.0, "attn_logit_softcapping": 0.5}),
    "gemma3": ("0", "gemma3_text", {"rope_theta": 50.0, "rope_local_base_freq": 7.0}),
    "llava": ("4.47", "llava", {}),
}


def build(name):
    _, family, settings = CASES[name]
    model = samples.llava() if family == "llava" else tiny.build(family, attn_implementation="eager", **settings)
    return model.half() if "float16" in name else model


def is_here(name):
    _, family, _ = CASES[name]
    return hasattr(transformers, "LlavaConfig") if family == "llava" else bool(tiny.present(family))


def observed(model):
    dtype = str(next(model.parameters()).dtype)
    return {"dtype": dtype, "logits": oracle.logits(model.float(), IDS)[0, -3:].flatten().tolist()}


def save(folder):
    results = {}
    for name in filter(is_here, CASES):
        if tiny.released(CASES[name][0]) and (name != "phi3 long" or tiny.released("4.43")):
            model = build(name)
            (folder / name).mkdir(parents=True)
            model.save_pretrained(str(folder / name))
            results[name] = observed(model)
    tokenizers = {"gpt2": samples.gpt2_tokenizer(folder / "source")}
    if tiny.released("4.9"):
        source = samples.tokenizer_json(folder / "json", "PreTrainedTokenizerFast")
        tokenizers["generic"] = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    for name, tokenizer in tokenizers.items():
        target = folder / f"{name} tokenizer"
        target.mkdir()
        tokenizer.save_pretrained(str(target))
        (target / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
        results[target.name] = {"ids": tokenizer.encode(TEXT), "end": tokenizer.eos_token_id}
    return results


def load(path):
    is_tokenizer = path.name.endswith("tokenizer")
    try:
        if is_tokenizer:
            tokenizer = compat.load_tokenizer(path)
            return {"ids": compat.encode(tokenizer, TEXT)["input_ids"][0].tolist(), "end": tokenizer.eos_token_id}
        return observed(compat.load_model(path, allow_pickle=True))
    except compat.CompatError as error:
        first = {"gpt2 tokenizer": "0", "generic tokenizer": "4.9"}.get(path.name) or CASES[path.name][0]
        return {"refused": str(error), "rightly": not (tiny.released(first) and (is_tokenizer or is_here(path.name)))}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    action, output, *folders = sys.argv[1:]
    if action == "save":
        found = save(Path(folders[0]))
    else:
        found = {}
        for folder in map(Path, folders):
            names = json.loads((folder / "saved.json").read_text())
            # Until 4.47, LLaVA loads but does not run on text alone.
            found[folder.name] = {
                name: load(folder / name) for name in names if name != "llava" or tiny.released("4.47")
            }
    Path(output).write_text(json.dumps(found))
