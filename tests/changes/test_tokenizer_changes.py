import json
from collections.abc import Mapping
from functools import partial

import samples
import transformers
from observing import shows, works
from samples import TEXT


@shows("clean-up-spaces")
def test_clean_up_spaces(folder):
    tokenizer = samples.gpt2_tokenizer(folder)
    text = tokenizer.decode(tokenizer.encode(TEXT))
    return text == TEXT.replace(" ,", ","), text == TEXT


@shows("merges-as-pairs")
def test_merges_as_pairs(folder):
    samples.gpt2_tokenizer(folder).save_pretrained(str(folder))
    merge = json.loads((folder / "tokenizer.json").read_bytes())["model"]["merges"][0]
    return merge == "t h", merge == ["t", "h"]


@shows("pad-to-max-length")
def test_pad_to_max_length(folder):
    tokenizer = samples.gpt2_tokenizer(folder, pad_token="<|endoftext|>")
    pad = partial(tokenizer.encode, "the", max_length=5, pad_to_max_length=True)
    return not (works(pad) and len(pad()) == 5)


@shows("encode-plus")
def test_encode_plus(folder):
    return not works(lambda: samples.gpt2_tokenizer(folder).batch_encode_plus([TEXT]))


@shows("batch-decode-flat")
def test_batch_decode_flat(folder):
    count = len(samples.gpt2_tokenizer(folder).batch_decode([70, 71, 72]))
    return count == 3, count == 1


@shows("chat-template-dict")
def test_chat_template_dict(folder):
    messages = [{"role": "user", "content": TEXT}]
    result = samples.gpt2_tokenizer(folder).apply_chat_template(messages, chat_template=TEXT)
    return isinstance(result, list), isinstance(result, Mapping)


@shows("tokenizer-rebuilt")
def test_tokenizer_rebuilt(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(samples.tokenizer_json(folder, "LlamaTokenizerFast"))
    tokens = tokenizer.tokenize("the the")
    return tokens == ["the", "Ġthe"], "Ġ" not in "".join(tokens)


@shows("tokenizer-files")
def test_tokenizer_files(folder):
    (folder / "saved").mkdir()
    samples.gpt2_tokenizer(folder).save_pretrained(str(folder / "saved"))
    return not (folder / "saved" / "merges.txt").exists()
