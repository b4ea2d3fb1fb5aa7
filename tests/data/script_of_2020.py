"""Scores endings after a shared prefix, in the manner of transformers 2.8. Usage: script_of_2020.py MODEL_FOLDER"""

import sys

import torch
from transformers.modeling_gpt2 import GPT2LMHeadModel
from transformers.tokenization_gpt2 import GPT2Tokenizer

tokenizer = GPT2Tokenizer.from_pretrained(sys.argv[1], pad_token="<|endoftext|>")
model = GPT2LMHeadModel.from_pretrained(sys.argv[1]).eval()
endings = [" at dawn.", " without us again , it did ", " banana"]

with torch.no_grad():
    logits, past = model(tokenizer.encode("The ferry left", return_tensors="pt"))
    print(len(past), list(past[0].shape), logits.dtype)
    past = [layer.repeat_interleave(len(endings), dim=1) for layer in past]
    batch = tokenizer.batch_encode_plus(endings, pad_to_max_length=True, return_attention_masks=True)
    print(sorted(batch), batch["input_ids"])
    ids, mask = torch.tensor(batch["input_ids"]), torch.tensor(batch["attention_mask"])
    for _ in range(2):  # a cache could be used twice
        later, present = model(ids, past=past)
    scores = torch.cat([logits[:, -1:].expand(len(endings), -1, -1), later[:, :-1]], 1).log_softmax(-1)
    totals = (scores.gather(2, ids[..., None])[..., 0] * mask).sum(1)
    for row, total, count in zip(ids, totals, mask.sum(1)):
        print(repr(tokenizer.decode(row[:count].tolist())), f"{total:.2f}")
    loss, _, _ = model(ids[1:2], labels=ids[1:2])
    print(list(present[0].shape), f"{loss:.2f}")
