"""A small model in the manner of 2023. The tests copy this file into a checkpoint, as its remote code."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class FerryConfig(PretrainedConfig):
    model_type = "ferry"

    def __init__(self, vocab_size=61, hidden_size=16, num_hidden_layers=2, rope_scaling=None, **kwargs):
        self.vocab_size, self.hidden_size, self.num_hidden_layers = vocab_size, hidden_size, num_hidden_layers
        self.rope_scaling = rope_scaling
        super().__init__(**kwargs)


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.project = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        scale = 1 if config.rope_scaling is None else config.rope_scaling["factor"]
        self.register_buffer("rates", torch.linspace(0.1, 1, config.hidden_size) / scale, persistent=False)
        self.gain = torch.full((1,), 0.5)

    def forward(self, hidden, past):
        start = 0 if past is None else past[0].shape[2]
        positions = torch.arange(start, start + hidden.shape[1])
        query, key, value = self.project(hidden + (positions[:, None] * self.rates).sin())[:, None].chunk(3, -1)
        if past is not None:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        scores = (query @ key.transpose(2, 3)).masked_fill(torch.arange(key.shape[2]) > positions[:, None], -1e9)
        return hidden + self.gain * (scores.softmax(-1) @ value)[:, 0], (key, value)


class FerryForCausalLM(PreTrainedModel):
    config_class = FerryConfig

    def __init__(self, config):
        super().__init__(config)
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def _init_weights(self, module):
        if isinstance(module, Block):
            module.project.weight.data.normal_()

    def get_input_embeddings(self):
        return self.tokens

    def get_output_embeddings(self):
        return self.head

    def prepare_inputs_for_generation(self, input_ids, past_key_values=None, **kwargs):
        return {"input_ids": input_ids[:, -1:] if past_key_values else input_ids, "past_key_values": past_key_values}

    def forward(self, input_ids, past_key_values=None, attention_mask=None, use_cache=None, **kwargs):
        hidden, presents = self.tokens(input_ids), []
        for layer, past in zip(self.layers, past_key_values or [None] * len(self.layers)):
            hidden, present = layer(hidden, past)
            presents.append(present)
        return CausalLMOutputWithPast(logits=self.head(hidden), past_key_values=tuple(presents))
