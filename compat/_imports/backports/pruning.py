"""Removing attention heads."""

from __future__ import annotations

import copy
from typing import Any, Iterable

import torch
from torch import Tensor, nn

from ...errors import InputError


def find_pruneable_heads_and_indices(
    heads: Iterable[int], n_heads: int, head_size: int, already_pruned_heads: set[int]
) -> tuple[set[int], Tensor]:
    """The heads that are still to go, and the features that stay. Heads keep the numbers that they first had."""
    going = set(heads) - already_pruned_heads
    remaining = [head for head in range(n_heads + len(already_pruned_heads)) if head not in already_pruned_heads]
    if not going.issubset(remaining):
        raise IndexError(f"The heads {sorted(going)} are not all among {remaining}.")
    features = torch.arange(n_heads * head_size).view(n_heads, head_size)
    return going, features[torch.tensor([head not in going for head in remaining])].flatten()


def prune_conv1d_layer(layer: Any, index: Tensor, dim: int = 1) -> Any:
    pruned = _with_features(layer, index, dim, outputs_dim=1)
    pruned.nx, pruned.nf = pruned.weight.shape
    return pruned


def prune_layer(layer: Any, index: Tensor, dim: int | None = None) -> Any:
    if isinstance(layer, nn.Linear):
        pruned = _with_features(layer, index, dim or 0, outputs_dim=0)
        pruned.out_features, pruned.in_features = pruned.weight.shape
        return pruned
    if not hasattr(layer, "nf"):
        raise InputError(f"Only a Linear or a Conv1D can be pruned, not a {type(layer).__name__}.")
    return prune_conv1d_layer(layer, index, 1 if dim is None else dim)


def _with_features(layer: Any, index: Tensor, dim: int, outputs_dim: int) -> Any:
    pruned, index = copy.deepcopy(layer), index.to(layer.weight.device)
    pruned.weight = nn.Parameter(layer.weight.detach().index_select(dim, index))
    if dim == outputs_dim and layer.bias is not None:
        pruned.bias = nn.Parameter(layer.bias.detach()[index])
    return pruned
