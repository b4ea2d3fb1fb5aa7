"""Faults of a release's own forward that other settings avoid. These are set on a clone of the caller's model."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from torch import nn

from .configs import ConfigLike, stored, text_config
from .shallow_clone import shallow_clone

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# SDPA has ignored Gemma 2's cap to 5.20, and GPT-2's scales to 5.3. Each comes with the value at which it does nothing.
_IGNORED_BY_SDPA = {
    "attn_logit_softcapping": None,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
}


def has_setting_beyond_sdpa(config: ConfigLike) -> bool:
    settings = stored(text_config(config))
    return any(settings.get(name, neutral) != neutral for name, neutral in _IGNORED_BY_SDPA.items())


class ModelFixes(NamedTuple):
    eager: bool = False  # SDPA ignores a setting
    narrower_window: bool = False  # the sliding window lets one token too many through
    free_width: int = 0  # an unpadded sequence up to this width needs neither

    def are_needed(self, width: int, is_padded: bool) -> bool:
        return (self.eager or self.narrower_window) and (is_padded or width > self.free_width)

    def applied_to(self, model: nn.Module) -> PreTrainedModel:
        if not (self.eager or self.narrower_window):
            return model
        return shallow_clone(model, eager=self.eager, narrower_window=self.narrower_window, share_leaves=True)
