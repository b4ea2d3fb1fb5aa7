"""compat beside plain upstream code for the same job, interleaved in one run. Needs transformers 4.57 or later."""

import copy
import statistics
import time

import torch
import transformers

import compat


def compare(name, ours, theirs, seconds=2.0):
    times, deadline = ([], []), None
    while deadline is None or time.perf_counter() < deadline or len(times[0]) < 8:
        for samples, work in zip(times, (ours, theirs)):
            start = time.perf_counter()
            work()
            samples.append(time.perf_counter() - start)
        deadline = deadline or time.perf_counter() + seconds  # the first round warms up
    mine, plain = (statistics.median(samples[1:]) for samples in times)
    print(f"| {name} | {mine * 1e3:.3f} ms | {plain * 1e3:.3f} ms | {mine / plain:.3f} |")


def step(name, model, rows, length):
    ids, token = torch.randint(90, (rows, length)), torch.randint(90, (rows, 1))
    cache, native = compat.forward(model, ids).cache, model(ids).past_key_values
    keyword = compat.features.cache_keyword
    layers = [(layer, layer.keys, layer.values) for layer in native.layers]

    def plain():
        model(token, **{keyword: native})
        for layer, keys, values in layers:
            layer.keys, layer.values = keys, values

    compare(f"`forward` step, {name}, {rows} x {length}", lambda: compat.forward(model, token, cache=cache), plain)


def caches(model):
    ids, endings = torch.randint(90, (1, 900)), torch.randint(90, (8, 4))
    cache, native = compat.forward(model, ids).cache, model(ids).past_key_values
    pairs, keyword = cache.to_tuples(), compat.features.cache_keyword

    def score():
        fork = copy.deepcopy(native)
        fork.batch_repeat_interleave(8)
        model(endings, **{keyword: fork})

    size = f"{cache.nbytes / 1e6:.0f} MB"
    compare(f"Fork and roll back, {size}", lambda: cache.drop(5), lambda: copy.deepcopy(native).crop(-5))
    compare(
        f"Tuples to a native cache, {size}",
        lambda: compat.KVCache.from_tuples(pairs).to_native(model),
        lambda: transformers.DynamicCache(pairs),
    )
    compare("Score 8 endings of 900 tokens", lambda: compat.forward(model, endings, cache=cache.repeat(8)), score)


def generation(name, model, rows, length, **options):
    ids = torch.randint(3, 90, (rows, length))
    options.update(attention_mask=torch.ones_like(ids), max_new_tokens=20, eos_token_id=None, pad_token_id=0)
    label = f"{name}, {rows} x {length}" + ", 4 beams" * ("num_beams" in options)

    def plain():
        model.generate(ids, **options)

    compare(f"`generate`, {label}", lambda: compat.generate(model, ids, **options), plain)
    if "num_beams" not in options:
        compare(f"`stream`, {label}", lambda: list(compat.stream(model, ids, **options)), plain)


def text(name):
    tokenizer = compat.load_tokenizer(name)
    tokenizer.pad_token = tokenizer.eos_token
    for rows, words in ((1, 10), (64, 200)):
        texts = ["ferry " * (words - row % 7) for row in range(rows)]
        compare(
            f"`encode`, {rows} x {words} words",
            lambda texts=texts: compat.encode(tokenizer, texts),
            lambda texts=texts: tokenizer(texts, padding=True, return_tensors="pt"),
        )


@torch.no_grad()
def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{compat.versions}\n\n| Work | compat | upstream | Ratio |\n|---|---|---|---|")
    name = "distilbert/distilgpt2"
    tiny = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=32, n_head=4, vocab_size=97)).eval()
    for label, model in (("2-layer tiny GPT-2", tiny), ("distilgpt2", compat.load_model(name))):
        for rows, length in ((1, 16), (16, 128)):
            step(label, model, rows, length)
            generation(label, model, rows, length)
        generation(label, model, 1, 128, num_beams=4)
    caches(compat.load_model("openai-community/gpt2"))
    text(name)
    compare("`load_model`", lambda: compat.load_model(name), lambda: transformers.GPT2LMHeadModel.from_pretrained(name))


if __name__ == "__main__":
    main()
