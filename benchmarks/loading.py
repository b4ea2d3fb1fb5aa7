"""Loading, and text."""

import tempfile

import plain
import torch
import transformers
from measuring import compare

import compat


def text():
    tokenizer = compat.load_tokenizer(plain.CHAT)
    for rows, words in ((1, 10), (64, 200)):
        _text(tokenizer, ["the ferry left " * (words // 3 - row % 7) for row in range(rows)], f"{rows} x {words} words")


def _text(tokenizer, texts, size):
    batch = {"padding": True, "return_tensors": "pt"}
    chats = [[{"role": "user", "content": text}] for text in texts]
    rows, ids = tokenizer(texts)["input_ids"], tokenizer(texts, **batch)["input_ids"]

    def chat():
        rendered = [tokenizer.apply_chat_template(messages, tokenize=False) for messages in chats]
        return tokenizer(rendered, add_special_tokens=False, **batch)

    def batched_chat():
        return tokenizer.apply_chat_template(chats, return_dict=True, **batch)

    compare(f"`encode`, {size}", lambda: compat.encode(tokenizer, texts), lambda: tokenizer(texts, **batch))
    theirs = chat if plain.HAS_TUPLES else batched_chat
    compare(f"`encode_chat`, {size}", lambda: compat.encode_chat(tokenizer, chats), theirs)
    compare(f"`decode`, {size}", lambda: compat.decode(tokenizer, ids), lambda: tokenizer.batch_decode(ids))
    compare(f"`as_inputs`, {size}", lambda: compat.as_inputs(rows), lambda: tokenizer.pad({"input_ids": rows}, **batch))


def checkpoints():
    _checkpoint("distilgpt2 by name", plain.DISTILGPT2)
    for name, model in (("SmolLM2-135M", plain.real(plain.CHAT)), ("tiny GPT-2", plain.tiny())):
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            if "tiny" not in name:
                compat.load_tokenizer(plain.CHAT).save_pretrained(folder)
            _checkpoint(f"{name} from a folder", folder)


def _checkpoint(name, source):
    compare(
        f"`load_model`, {name}",
        lambda: compat.load_model(source),
        lambda: transformers.AutoModelForCausalLM.from_pretrained(source, torch_dtype=torch.float32),
    )
    if "tiny" not in name:
        theirs = transformers.AutoTokenizer.from_pretrained
        compare(f"`load_tokenizer`, {name}", lambda: compat.load_tokenizer(source), lambda: theirs(source))
