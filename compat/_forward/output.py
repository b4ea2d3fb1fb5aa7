"""What `forward` returns."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._cache.kvcache import KVCache
from .._kv.tokens import last_real_columns
from ..errors import InputError, UnsupportedError


class ForwardOutput:
    """Each tensor has a row for every new token. What stands at a padded position means nothing."""

    __slots__ = ("_mask", "attentions", "cache", "hidden_states", "last_hidden_state", "logits", "loss", "native")

    logits: Any
    """A tensor, unless the model has no head."""
    last_hidden_state: Tensor | None
    """The output of a model that has no head."""
    cache: Any
    """A `KVCache` of all the tokens so far, or None if the model is not causal."""
    loss: Tensor | None
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None
    native: Any
    """Upstream's own output of the last call that compat made."""
    _mask: Tensor | None

    @property
    def last_logits(self) -> Tensor:
        """The logits of each row's last real token, as [batch, vocabulary]."""
        logits: Tensor | None = self.logits
        if logits is None or logits.dim() != 3:
            raise UnsupportedError("last_logits needs a model that gives logits for each token.")
        if self._mask is None:
            return logits[:, -1]
        last = last_real_columns(self._mask[:, -logits.shape[1] :].to(logits.device))
        if int(last.min()) < 0:
            raise InputError(f"Row {int(last.argmin())} has no real token among those that have logits.")
        return logits[torch.arange(len(logits), device=logits.device), last]

    def __repr__(self) -> str:
        name = "last_hidden_state" if self.logits is None else "logits"
        main = getattr(self, name)
        cache: KVCache | None = self.cache
        return f"ForwardOutput({name}={None if main is None else list(main.shape)}, cache={cache})"
