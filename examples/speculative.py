"""Speculative decoding by hand: distilgpt2 drafts, gpt2 checks, and both caches roll back what gpt2 rejects."""

import torch

import compat

DRAFT_LENGTH, NEW_TOKENS = 4, 12


@torch.no_grad()
def main():
    target, drafter = compat.load_model("openai-community/gpt2"), compat.load_model("distilbert/distilgpt2")
    tokenizer = compat.load_tokenizer("openai-community/gpt2")
    ids = compat.encode(tokenizer, "The ferry left the harbour")["input_ids"][0].tolist()
    end = len(ids) + NEW_TOKENS
    target_cache, draft_cache = compat.forward(target, ids[:-1]).cache, None
    while len(ids) < end:
        # generate finds the rejected drafts in its cache by itself.
        drafted = compat.generate(drafter, ids, cache=draft_cache, max_new_tokens=DRAFT_LENGTH)
        draft, draft_cache = drafted.new_tokens[0].tolist(), drafted.cache
        checked = compat.forward(target, ids[-1:] + draft, cache=target_cache)
        chosen = checked.logits[0].argmax(-1).tolist()
        accepted = next((i for i, token in enumerate(draft) if token != chosen[i]), len(draft))
        ids += chosen[: accepted + 1]
        target_cache = checked.cache.drop(len(draft) - accepted)
    print(compat.decode(tokenizer, ids[:end]))


if __name__ == "__main__":
    main()
