"""The fixed-size cache of 4.42 to 4.53, whose layers slide or not. Gemma 2's masks depend on its exact sizes."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..._probes.versions import TargetReleases
from ...errors import UnsupportedError
from ..external_code import saved_by
from ..fixes import mark_used
from .caches import OldCache

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class HybridCache(OldCache):
    target: TargetReleases
    is_compileable = False
    is_sliding: list[bool] = []  # noqa: RUF012 - hides upstream's property
    max_cache_len = 0

    def __init__(
        self,
        config: PreTrainedConfig,
        max_batch_size: int | None = None,
        max_cache_len: int | None = None,
        *unused: object,
        **more: object,
    ) -> None:
        """The batch size, device and dtype are taken from the first keys."""
        super().__init__()
        mark_used("hybrid-cache")
        period = getattr(config, "sliding_window_pattern", 2)
        in_turn = ["sliding" if (i + 1) % period else "full" for i in range(config.num_hidden_layers)]
        self.is_sliding = ["sliding" in kind for kind in getattr(config, "layer_types", None) or in_turn]
        self.max_cache_len = max_cache_len or config.max_position_embeddings
        self.sliding_window = min(config.sliding_window, self.max_cache_len)
        self.key_cache: list[Tensor] = []
        self.value_cache: list[Tensor] = []
        self._lengths = [0] * config.num_hidden_layers
        # Until 4.52 a window moved on one token early, which the old results depend on.
        self._early = bool(self.target.predates("4.52", saved_by(config)))

    def update(
        self, keys: Tensor, values: Tensor, layer: int, *unused: object, **more: object
    ) -> tuple[Tensor, Tensor]:
        slides, start, count = self.is_sliding[layer], self._lengths[layer], keys.shape[2]
        size = self.sliding_window if slides else self.max_cache_len
        if start + count > self.max_cache_len or (slides and start and count > 1 and start + count >= size):
            raise UnsupportedError(
                f"This code's HybridCache, for {self.max_cache_len} tokens, cannot take {count} more after {start}. "
                "Use generate, which makes one of the right size."
            )
        self._lengths[layer] += count
        for stored, new in ((self.key_cache, keys), (self.value_cache, values)):
            if layer == len(stored):
                stored.append(new.new_zeros(*new.shape[:2], size, new.shape[3]))
            moves = slides and count <= size and start + count + self._early > size
            slots = stored[layer].roll(-1, 2) if moves else stored[layer]
            at = torch.arange(start, start + count, device=new.device).clamp(max=size - 1)
            stored[layer] = new[:, :, -size:] if count > size else slots.index_copy(2, at, new)
        return (keys, values) if count > size else (self.key_cache[layer], self.value_cache[layer])

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._lengths[layer_idx]

    def reorder_cache(self, rows: Tensor) -> None:
        for stored in (self.key_cache, self.value_cache):
            stored[:] = [tensor.index_select(0, rows.to(tensor.device)) for tensor in stored]


@lru_cache(maxsize=None)
def hybrid_cache_for(target: TargetReleases) -> type:
    return type("HybridCache", (HybridCache,), {"target": target, "__module__": __name__})
