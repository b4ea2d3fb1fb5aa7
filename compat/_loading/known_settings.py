"""The settings that a model's source names.

A config keeps any setting, read or not. No probe can tell: a setting may count only past some length, or together with
another, and the model is not built yet.
"""

from __future__ import annotations

import inspect
import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import transformers

from .._probes.versions import versions
from ..errors import UnsupportedError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class KnownSettings:
    def __init__(self, config_class: type[PreTrainedConfig]) -> None:
        self.config_class = config_class
        own = [owner for owner in config_class.__mro__ if getattr(owner, "model_type", "")]
        self._files = [Path(inspect.getfile(owner)) for owner in own]

    @cached_property
    def config(self) -> frozenset[str]:
        """The identifiers in the config's own source."""
        return _words(*self._files)

    @cached_property
    def model(self) -> frozenset[str]:
        return _words(*self._model_files)

    @cached_property
    def quoted(self) -> frozenset[str]:
        """The string literals in the source, such as types of layer."""
        return frozenset(re.findall(r'"(\w+)"', _code(*self._files, *self._model_files)))

    @cached_property
    def can_untie_head(self) -> bool:
        """To 3.0 every head is tied, and T5's is scaled as a tied one to 3.5."""
        base = _words(Path(inspect.getfile(transformers.PreTrainedModel)))
        is_t5 = self.config_class.model_type == "t5"
        return "tie_word_embeddings" in base and not (is_t5 and "feed_forward_proj" not in self.config)

    @property
    def _model_files(self) -> list[Path]:
        return [file.with_name(file.name.replace("configuration_", "modeling_")) for file in self._files]


@lru_cache(maxsize=16)
def _code(*files: Path) -> str:
    text = "\n".join(file.read_text(encoding="utf-8") for file in files if file.is_file())
    return re.sub(r'(?s)""".*?"""|#[^\n]*', "", text)


@lru_cache(maxsize=None)
def _words(*files: Path) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", _code(*files)))


def ignored_setting(code: KnownSettings, what: str, advice: str = "Upgrade transformers.") -> UnsupportedError:
    model = code.config_class.model_type
    return UnsupportedError(f"The checkpoint needs {what}, which {model} would ignore with {versions}. {advice}")
