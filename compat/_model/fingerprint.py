"""A cheap summary of a model's weights and settings, which tells whether a cache is still valid for it."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from typing import TYPE_CHECKING, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor

from ..changes.generate_options import FIRST_RELEASE
from .configs import is_config

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

SAMPLES = 8  # from each tensor
_MOST_TENSORS = 1024
# Settings that leave keys and values alone: bookkeeping, training, the head, and generation on releases before 5.0.
_IRRELEVANT = re.compile(
    r"^_|_token_i|_version$|dtype|^use_cache$|^output_|^return_dict|^architectures$|label|^problem_type$|drop"
    r"|checkpointing|^auto_map$|task|^torchscript$|^tokenizer_class$|^init|^m(ax|in)_length$|^do_sample$|^top_[kp]$"
    r"|^temperature$|^num_(beams|return_sequences)$|_penalty$|^early_stopping$|_ngram_size$|^bad_words_ids$"
)


class ModelFingerprint(NamedTuple):
    release: str
    settings: Mapping[str, object]  # JSON values
    names: tuple[str, ...]  # of the sampled weights, each with its shape
    samples: tuple[Tensor, ...]  # joined, they hold a row for each name; they stay on their devices until needed
    dtypes: str
    owner: int = 0  # the model object that it was taken from; 0 in a file
    writes: int = 0  # a hash of how often each of that model's weights was written to

    def table(self) -> Tensor:
        return torch.cat([torch.zeros(0), *(part.float().cpu() for part in self.samples)]).view(-1, SAMPLES)

    def difference(self, other: ModelFingerprint) -> str | None:
        """What differs, in words. Two releases are compared on what both of them name."""
        is_same_release = self.release == other.release
        for name in sorted({*self.settings, *other.settings}):
            values = self.settings.get(name), other.settings.get(name)
            is_comparable = is_same_release or name == "adapter" or all(type(v) in (int, float) for v in values)
            if is_comparable and values[0] != values[1]:
                return f"another {name}" if name in ("adapter", "structure") else f"another value of {name}"
        if self.owner and self.owner == other.owner and self.writes != other.writes:
            return "weights that have changed since"
        if is_same_release and set(self.names) != set(other.names):
            return "other weights"
        rows = {name: row for row, name in enumerate(other.names)}
        shared = [(row, rows[name]) for row, name in enumerate(self.names) if name in rows]
        own, theirs = self.table()[[row for row, _ in shared]], other.table()[[row for _, row in shared]]
        tolerance = 1e-2 if self.dtypes != other.dtypes else 0.0 if is_same_release else 1e-6
        return None if torch.allclose(own, theirs, tolerance, tolerance / 100, equal_nan=True) else "other weights"


def config_settings(config: PreTrainedConfig, prefix: str = "") -> Iterator[tuple[str, object]]:
    """The entries that may shape keys and values, with those of nested configs and dicts under dotted names."""
    for name, value in (config if isinstance(config, dict) else vars(config)).items():
        if isinstance(name, str) and (_IRRELEVANT.search(name) or name in FIRST_RELEASE):
            continue
        if isinstance(value, dict) or is_config(value):
            yield from config_settings(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value if type(value) in (bool, int, float, str) else checksum(value)


def checksum(value: object) -> str:
    return f"{zlib.crc32(repr(list(value) if isinstance(value, tuple) else value).encode()):08x}"


def sample_weights(weights: Sequence[tuple[str, Tensor]]) -> tuple[tuple[str, ...], tuple[Tensor, ...], str]:
    """The names, samples and dtypes of a fingerprint. It does not wait for a GPU."""
    named = [(f"{name}{list(weight.shape)}", weight) for name, weight in weights if weight.numel() >= SAMPLES]
    if len(named) > _MOST_TENSORS:  # the choice follows from the names, so that two models make the same one
        named = sorted(named, key=lambda entry: zlib.crc32(entry[0].encode()))[:_MOST_TENSORS]
    groups: dict[tuple[torch.device, torch.dtype], dict[str, Tensor]] = defaultdict(dict)
    for name, weight in named:
        stride = (weight.numel() - 1) // (SAMPLES - 1)
        groups[weight.device, weight.dtype][name] = weight.detach().reshape(-1)[: stride * SAMPLES : stride]
    names = tuple(name for group in groups.values() for name in group)
    samples = tuple(torch.cat([*group.values()]) for group in groups.values())
    return names, samples, " ".join(sorted({str(dtype) for _, dtype in groups}))
