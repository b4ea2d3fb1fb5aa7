"""`features`: facts of the installation, each measured on first use."""

from __future__ import annotations

import threading
from importlib import import_module
from typing import Any, Generic, Iterator, NamedTuple, TypeVar

from ..errors import InputError, suggestion
from .installation import require_libraries

T = TypeVar("T")


class Fact(NamedTuple):
    value: Any
    evidence: str


class _Feature(Generic[T]):
    """An attribute whose value comes from the function of the same name in `measurements`."""

    def __init__(self, *needs: str) -> None:
        self._needs = needs
        self._fact: Fact | None = None
        self._lock = threading.Lock()

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> T:
        value: T = self.fact().value
        return value

    def fact(self) -> Fact:
        with self._lock:
            if self._fact is None:
                require_libraries(*self._needs)
                module = "torch_measurements" if self._needs == ("torch",) else "measurements"
                self._fact = getattr(import_module(f".{module}", __package__), self._name)()
            return self._fact


class Features:
    """Facts of the installation, each an attribute that is measured on first use. Iterating gives their names."""

    cache_keyword: _Feature[str] = _Feature()
    """The keyword under which GPT-2 takes its cache."""
    cache_layout: _Feature[str] = _Feature()
    """How GPT-2 returns its cache: "stacked", "tuples", "key_cache" or "layers"."""
    forward_mutates_cache: _Feature[bool] = _Feature()
    """Whether GPT-2 changes the cache that it is given."""
    multi_token_continuation: _Feature[bool] = _Feature()
    """Whether GPT-2 takes several tokens at once after a cache."""
    generate_accepts_cache_position: _Feature[bool] = _Feature()
    """Whether `generate` resumes from a cache, the new tail and a `cache_position` tensor."""
    chat_template_returns_dict: _Feature[bool] = _Feature()
    """Whether `apply_chat_template` gives a mapping by default."""
    attention_returns_cache: _Feature[bool] = _Feature()
    """Whether Llama's layers expect their attention to return the cache, after its output and its weights."""
    list_index_is_tuple: _Feature[bool] = _Feature("torch")
    """Whether torch reads `x[[a, b]]`, with lists `a` and `b`, as `x[a, b]`."""

    def evidence(self, name: str) -> str:
        """Say what was seen when a feature was measured.

        Args:
            name: The feature's name.

        Returns:
            One line of text.

        Raises:
            InputError: There is no such feature.
            UnsupportedError: torch or transformers is missing, or they do not work together.
        """
        if name not in _FEATURES:
            raise InputError(f"There is no feature {name!r}. {suggestion(name, self)}")
        return _FEATURES[name].fact().evidence

    def __iter__(self) -> Iterator[str]:
        return iter(_FEATURES)

    def __repr__(self) -> str:
        return f"<features: {', '.join(self)}>"


_FEATURES = {name: item for name, item in vars(Features).items() if isinstance(item, _Feature)}
features: Features = Features()
