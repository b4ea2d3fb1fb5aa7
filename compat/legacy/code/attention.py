"""Attention as old code chooses it and calls it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterator, MutableMapping

from torch import Tensor, nn

from ..fixes import mark_used

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_Model: Any = object  # for type checkers, `super()` is upstream's model


class OldAttentionFunctions(MutableMapping[str, Any]):
    """A live view of upstream's table, so that what is registered there counts."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Callable[..., object]:
        return partial(_sdpa, self._table[name]) if name == "sdpa" else self._table[name]

    def get_interface(self, name: str, default: Callable[..., object]) -> object:
        return self[name] if name == "sdpa" else self._table.get_interface(name, default)

    def __getattr__(self, name: str) -> object:
        return getattr(self._table, name)

    def __setitem__(self, name: str, function: Callable[..., object]) -> None:
        self._table[name] = function

    def __delitem__(self, name: str) -> None:
        del self._table[name]

    def __iter__(self) -> Iterator[str]:
        yield from self._table

    def __len__(self) -> int:
        return len(self._table)


def _sdpa(
    plain: Callable[..., object],
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **kwargs: object,
) -> object:
    """Until 5.2 it trimmed a mask that is wider than the keys, and until 5.21 it ignored a cap on the scores."""
    kwargs.pop("softcap", None)
    if attention_mask is not None and attention_mask.dim() == 4:
        attention_mask = attention_mask[..., : key.shape[-2]]
    return plain(module, query, key, value, attention_mask, **kwargs)


class OldAttentionChoice(_Model):  # type: ignore[misc]
    """For a class that overrides `_check_and_enable_sdpa`, which upstream no longer calls."""

    def get_correct_attn_implementation(
        self, requested_attention: str | None, *args: object, **kwargs: object
    ) -> object:
        if requested_attention is None:
            mark_used("attention")
            requested_attention = self._check_and_enable_sdpa(self.config, hard_check_only=False)._attn_implementation
        return super().get_correct_attn_implementation(requested_attention, *args, **kwargs)

    @classmethod
    def _check_and_enable_sdpa(cls, config: PreTrainedConfig, hard_check_only: bool = False) -> PreTrainedConfig:
        """What the override finds through `super()`."""
        if cls._supports_sdpa and not hard_check_only:
            config._attn_implementation = "sdpa"
        return config
