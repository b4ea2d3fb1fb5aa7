"""What the shared RoPE functions of transformers 4.43 to 4.57 do with a config's `rope_scaling`."""

from __future__ import annotations

from importlib import import_module
from types import SimpleNamespace
from typing import Any, Dict, Mapping

import torch
from torch import Tensor

from .isolation import isolated


class _RecordingDict(Dict[str, Any]):
    """Remembers which keys were asked for."""

    def __init__(self, entries: Mapping[str, object]) -> None:
        super().__init__(entries)
        self.asked: set[object] = set()

    def __getitem__(self, key: str) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: object = None) -> Any:
        return self[key] if key in self else default


def has_rope_function(kind: str) -> bool:
    return kind in import_module("transformers.modeling_rope_utils").ROPE_INIT_FUNCTIONS


def unread_settings(kind: str, scaling: Mapping[str, object]) -> set[str]:
    """The entries of `scaling` that the function for this type of RoPE never asks for."""
    recording = _RecordingDict(scaling)
    _frequencies(kind, recording)
    return scaling.keys() - recording.asked


def yarn_ignores_factor() -> bool:
    """From 4.51 to 4.55, an original length makes YaRN take its factor from the ratio of the lengths."""
    two, four = (_frequencies("yarn", {"factor": factor, "original_max_position_embeddings": 64}) for factor in (2, 4))
    return torch.equal(two, four)


def _frequencies(kind: str, scaling: dict[str, Any]) -> Tensor:
    size = 2 * len(dict(scaling).get("short_factor", ())) or 16  # long RoPE has a factor for each frequency
    config = SimpleNamespace(
        rope_theta=10000.0, hidden_size=size, num_attention_heads=1, max_position_embeddings=512, rope_scaling=scaling
    )
    if kind == "longrope":  # which takes its factor from the two lengths
        config.original_max_position_embeddings = 64
    function = import_module("transformers.modeling_rope_utils").ROPE_INIT_FUNCTIONS[kind]
    frequencies: Tensor = isolated(lambda: function(config, "cpu"))[0]
    return frequencies
