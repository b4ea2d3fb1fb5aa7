"""A model for the release's own `generate` to drive, whose logits come from a function.

Upstream's search, sampling, processors and criteria all run as usual. Its handling of masks, positions and caches,
which is what differs between releases, has no effect: the function gets the whole sequence at each step.
"""

from __future__ import annotations

import copy
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable

import torch
import transformers
from torch import Tensor

if TYPE_CHECKING:
    from transformers.utils import ModelOutput

# Given [rows, length] ids and a count, the logits after each of the last `count` tokens; 0 asks for all new ones.
Logits = Callable[[Tensor, int], Tensor]

_Config: Any = getattr(transformers, "PreTrainedConfig", None) or transformers.PretrainedConfig
_BASES: tuple[Any, ...] = (transformers.PreTrainedModel,)
if not hasattr(transformers.PreTrainedModel, "generate") or hasattr(transformers, "GenerationMixin"):
    _BASES += (transformers.GenerationMixin,)


class ProxyConfig(_Config):  # type: ignore[misc]
    model_type = "compat_stand_in"


class GenerationProxy(*_BASES):  # type: ignore[misc]
    config_class = ProxyConfig
    _supports_cache_class = True

    _logits: Logits
    _drafts: bool

    def __init__(self, vocabulary: int, device: torch.device) -> None:
        super().__init__(ProxyConfig(vocab_size=vocabulary, num_hidden_layers=1))
        self.anchor = torch.nn.Parameter(torch.zeros(1, device=device), requires_grad=False)  # tells the device
        self._seen = self._prepared = torch.zeros(1, 0, dtype=torch.long, device=device)
        self.training = False

    @staticmethod
    def of(logits: Logits, vocabulary: int, device: torch.device, drafts: bool = False) -> GenerationProxy:
        """`drafts` is for assisted decoding, which insists on a cache that it can cut."""
        proxy: GenerationProxy = object.__new__(GenerationProxy)
        own = proxy.__dict__
        for name, item in vars(_blank(vocabulary, device)).items():
            own[name] = copy.copy(item) if name.endswith("config") else item
        own.update(_logits=logits, _drafts=drafts)
        return proxy

    def get_output_embeddings(self) -> GenerationProxy:
        return self  # releases to 3.4 check that there is a head

    def prepare_inputs_for_generation(self, input_ids: Tensor, cache: Any = None, **kwargs: object) -> dict[str, Any]:
        if not self._drafts:
            return {"input_ids": input_ids}
        cache = kwargs.get("past_key_values", cache)
        self._seen, self._prepared = input_ids, input_ids[:, min(_length(cache), input_ids.shape[1] - 1) :]
        return {"input_ids": self._prepared, "past_key_values": cache}

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, past_key_values: Any = None, **kwargs: object
    ) -> ModelOutput:
        if self._drafts:
            return self._forward_with_cache(input_ids, past_key_values)
        logits = self._logits(input_ids, 1)
        return _output(logits, None) if kwargs.get("return_dict") else (logits,)

    def _forward_with_cache(self, ids: Tensor, cache: Any) -> ModelOutput:
        """The cache holds one zero for each token, so all that it tells is how many were accepted."""
        if cache is None and hasattr(getattr(transformers, "DynamicCache", None), "crop"):
            cache = transformers.DynamicCache()
        is_object = hasattr(cache, "get_seq_length")
        held = _length(cache)
        if ids is not self._prepared:  # 4.29 to 4.34 pass the new tokens straight to the model
            self._seen = torch.cat([self._seen[:, :held], ids], 1)
        width = self._seen.shape[1]
        logits = self._logits(self._seen, max(1, width - held) if held else 0)
        zeros = torch.zeros(1, 1, max(0, width - held) if is_object else width, 1, device=ids.device)
        if is_object:
            cache.update(zeros, zeros, 0)
        return _output(logits, cache if is_object else ((zeros, zeros),))


@lru_cache(maxsize=16)
def _blank(vocabulary: int, device: torch.device) -> GenerationProxy:
    """To be copied, since building a model and its configs takes longer than a tiny model's step."""
    return GenerationProxy(vocabulary, device)


def _length(cache: Any) -> int:
    return int(
        0 if cache is None else cache.get_seq_length() if hasattr(cache, "get_seq_length") else cache[0][0].shape[2]
    )


def _output(logits: Tensor, cache: Any) -> ModelOutput:
    return transformers.modeling_outputs.CausalLMOutputWithPast(None, logits, cache)
