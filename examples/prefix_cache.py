"""Score several continuations of one prefix, which is computed once. Runs unchanged on every release."""

import torch

import compat

MODEL = "distilbert/distilgpt2"
PREFIX = "The ferry left the harbour"
ENDINGS = [" at dawn.", " without us again.", " and sailed north into the storm.", " banana."]


def total(logits, endings):
    """The log-probability of each ending, where `logits[:, i]` predicts its token `i`."""
    chosen = logits.log_softmax(-1).gather(2, endings["input_ids"][..., None])[..., 0]
    return (chosen * endings["attention_mask"].float()).sum(1).tolist()


def scores_with_cache(model, prefix, endings):
    rows = len(endings["input_ids"])
    start = compat.forward(model, prefix)
    rest = compat.forward(model, endings, cache=start.cache.repeat(rows))
    return total(torch.cat([start.last_logits[:, None].expand(rows, 1, -1), rest.logits[:, :-1]], 1), endings)


def scores_without_cache(model, prefix, endings):
    rows, width = endings["input_ids"].shape
    ids = torch.cat([prefix["input_ids"].expand(rows, -1), endings["input_ids"]], 1)
    return total(model(ids)[0][:, -width - 1 : -1], endings)


def main():
    model, tokenizer = compat.load_model(MODEL), compat.load_tokenizer(MODEL)
    prefix, endings = compat.encode(tokenizer, PREFIX), compat.encode(tokenizer, ENDINGS)
    with torch.no_grad():
        cached, uncached = scores_with_cache(model, prefix, endings), scores_without_cache(model, prefix, endings)
    print(f"{compat.versions}\n\n{'cached':>9} {'uncached':>9}  {PREFIX}")
    for row in zip(cached, uncached, ENDINGS):
        print("{:9.4f} {:9.4f}  ...{}".format(*row))


if __name__ == "__main__":
    main()
