"""Small tokenizers and composite models that need no download."""

import json

import tiny
import torch
import transformers

TEXT = "the ferry left , then we went"
MERGES = ["t h", "th e", "Ġ the", "e r", "Ġ f", "Ġ w", "l e"]
IMAGE = 60


def byte_vocabulary():
    # GPT-2's alphabet: the printable bytes stand for themselves, and the others follow from U+0100.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 256 + 256 - len(printable)))]
    tokens = ["<|endoftext|>", *alphabet, *(merge.replace(" ", "") for merge in MERGES)]
    return {token: number for number, token in enumerate(tokens)}


def gpt2_files(folder):
    """As the earliest releases saved them."""
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(byte_vocabulary()))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]), encoding="utf-8")
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    return str(folder)


def gpt2_tokenizer(folder, **options):
    return transformers.AutoTokenizer.from_pretrained(gpt2_files(folder), **options)


def tokenizer_json(folder, tokenizer_class, pairs=False, steps=(), **settings):
    """A byte-level tokenizer that a tokenizer.json alone defines."""
    folder.mkdir(exist_ok=True)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    model = {"dropout": None, "unk_token": None, "continuing_subword_prefix": "", "end_of_word_suffix": ""}
    merges = [merge.split() if pairs else merge for merge in MERGES]
    definition = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "normalizer": None,
        **dict.fromkeys(("pre_tokenizer", "post_processor", "decoder"), byte_level),
        "added_tokens": [{"id": 0, "content": "<|endoftext|>", "special": True, **flags}],
        "model": {"type": "BPE", **model, "fuse_unk": False, "vocab": byte_vocabulary(), "merges": merges},
        **dict(steps),
    }
    special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": tokenizer_class, **special, **settings})
    )
    return str(folder)


def llava():
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes)
    parts = {"vision_config": vision.to_dict(), "text_config": tiny.build("llama").config.to_dict()}
    config = transformers.LlavaConfig(**parts, image_token_index=IMAGE, image_seq_length=4)
    return tiny.with_known_weights(transformers.LlavaForConditionalGeneration(config))


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION.update(image_size=8, patch_size=4)
DECODER = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER.update(vocab_size=64)
GEMMA = {**DECODER, "num_key_value_heads": 1, "head_dim": 12}


def gemma3():
    marks = {"image_token_index": IMAGE, "boi_token_index": 61, "eoi_token_index": 62, "mm_tokens_per_image": 4}
    config = transformers.Gemma3Config(vision_config=VISION, text_config={**GEMMA, "sliding_window": 64}, **marks)
    return tiny.with_known_weights(transformers.Gemma3ForConditionalGeneration._from_config(config))


def paligemma():
    vision = {**VISION, "model_type": "siglip_vision_model", "vision_use_head": False}
    parts = {"vision_config": vision, "text_config": {**GEMMA, "model_type": "gemma"}}
    config = transformers.PaliGemmaConfig(**parts, image_token_index=IMAGE, projection_dim=24, hidden_size=24)
    return tiny.with_known_weights(transformers.PaliGemmaForConditionalGeneration._from_config(config))


def blip():
    text = {**DECODER, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3, "encoder_hidden_size": 16}
    config = transformers.BlipConfig(vision_config=dict(VISION), text_config=text)
    return tiny.with_known_weights(transformers.BlipForConditionalGeneration(config))


def training_rows(count=4):
    """Releases disagree on whether the first label, which nothing predicts, counts toward the mean."""
    return [{"input_ids": row, "labels": row.index_fill(0, torch.tensor(0), -100)} for row in tiny.ids(count, 6)]


def collate(rows):
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


class CreatesFileWhenUnpickled:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
