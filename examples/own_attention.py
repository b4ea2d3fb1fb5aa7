"""One hand-written attention layer, which replaces Llama's on every release from 4.36."""

import torch
from torch import nn

import compat


class Attention(nn.Module):
    def __init__(self, original, config, layer):
        super().__init__()
        self.shape, self.layer_idx = compat.describe(config), layer
        if self.shape.rope["rope_type"] != "default":
            raise ValueError("This example computes only the default RoPE.")
        self.q_proj, self.k_proj, self.v_proj = original.q_proj, original.k_proj, original.v_proj
        self.o_proj = original.o_proj

    def forward(self, **keywords):
        # Each release hands the cache over under another name.
        return compat.call(self.attend, **keywords)

    def attend(self, hidden_states, attention_mask=None, position_ids=None, cache=None, **unused):
        batch, count, _ = hidden_states.shape
        queries, keys, values = (
            project(hidden_states).view(batch, count, -1, self.shape.head_dim).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        seen = compat.cache_length(cache, self.layer_idx)
        queries, keys = (self.rotated(tensor, position_ids) for tensor in (queries, keys))
        keys, values = compat.update_cache(cache, keys, values, self.layer_idx)

        slots = torch.arange(keys.shape[2], device=keys.device)
        visible = slots <= slots[seen : seen + count, None]
        if attention_mask is not None:  # boolean or additive, often wider than the keys, and on 4.38 square
            first = 0 if attention_mask.shape[2] == count else seen
            given = attention_mask[:, :, first : first + count, : keys.shape[2]]
            visible = visible & (given if given.dtype == torch.bool else given == 0)
        groups = self.shape.num_heads // self.shape.num_kv_heads
        keys, values = (tensor.repeat_interleave(groups, 1) for tensor in (keys, values))
        scores = queries @ keys.transpose(2, 3) * self.shape.head_dim**-0.5
        weights = scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1)
        output = self.o_proj((weights @ values).transpose(1, 2).flatten(2))
        return (output, weights, cache) if compat.features.attention_returns_cache else (output, weights)

    def rotated(self, tensor, positions):
        half = self.shape.head_dim // 2
        rates = self.shape.rope["rope_theta"] ** (-torch.arange(half, device=tensor.device) / half)
        angles = positions[:, None, :, None] * rates
        cos, sin, first, second = angles.cos().to(tensor), angles.sin().to(tensor), *tensor.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def with_own_attention(model):
    config = compat.language_model(model).config
    for number, layer in enumerate(compat.decoder_layers(model)):
        layer.self_attn = Attention(layer.self_attn, config, number)
    return model


if __name__ == "__main__":
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = compat.load_model(name, dtype="float32"), compat.load_tokenizer(name)
    prompt = compat.encode(tokenizer, "The ferry left")
    for attention in (lambda same: same, with_own_attention):
        print(compat.decode(tokenizer, attention(model).generate(**prompt, max_new_tokens=10, do_sample=False)[0]))
