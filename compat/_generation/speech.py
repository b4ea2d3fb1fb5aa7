"""The tokens that tell a speech model its language and task, which each release sets in a way of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import torch
from torch import Tensor, nn

from .._cache.kvcache import KVCache
from .._forward.forward import forward
from ..errors import InputError, suggestion

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

OPTIONS = ("language", "task")
_SEGMENT_SETTINGS = ("return_timestamps", "no_speech_threshold", "logprob_threshold", "compression_ratio_threshold")


def is_one_plain_window(model: PreTrainedModel, features: Tensor, options: Mapping[str, Any]) -> bool:
    """Whether Whisper decodes this audio in one search, with no timestamps and no second tries."""
    settings = options.get("generation_config") or getattr(model, "generation_config", None)
    if any(getattr(settings, name, None) for name in _SEGMENT_SETTINGS) or isinstance(
        options.get("temperature"), (list, tuple)
    ):
        return False
    return bool(features.shape[-1] == 2 * model.config.max_source_positions)


def speech_prompt(
    model: nn.Module,
    settings: GenerationConfig | PreTrainedConfig,
    start: Tensor,
    source: Mapping[str, Any],
    asked: Mapping[str, Any],
) -> tuple[Tensor, KVCache | None]:
    """The decoder's prompt after `start`, and the cache if the language had to be detected."""
    forced = dict(getattr(settings, "forced_decoder_ids", None) or ())
    languages, tasks = getattr(settings, "lang_to_id", None), getattr(settings, "task_to_id", None)
    language, task = (asked.get(name) or getattr(settings, name, None) for name in OPTIONS)
    columns, cache = [start], None
    if languages and tasks and getattr(settings, "is_multilingual", True):
        if language is None and forced.get(1) is None:
            detected = forward(model, source, decoder_input_ids=start)
            known = start.new_tensor(sorted(languages.values()))
            columns, cache = [start, known[detected.last_logits[:, known].argmax(1)][:, None]], detected.cache
        else:
            names = language if isinstance(language, (list, tuple)) else [language]
            ids = [forced[1] if name is None else _language_id(name, languages) for name in names]
            columns.append(start.new_tensor(ids)[:, None].expand(len(start), 1))
        if task is not None and task not in tasks:
            raise InputError(f"There is no task {task!r}. {suggestion(task, tasks)}")
        columns.append(torch.full_like(start, tasks[task] if task else forced.get(2) or tasks["transcribe"]))
    elif asked:
        raise InputError(f"This model's generation config knows no {' or '.join(asked)}.")
    else:
        while forced.get(len(columns)) is not None:
            columns.append(torch.full_like(start, forced[len(columns)]))
    no_timestamps = getattr(settings, "no_timestamps_token_id", None)
    if no_timestamps is not None and no_timestamps != int(columns[-1][0]):
        columns.append(torch.full_like(start, no_timestamps))
    return torch.cat(columns, 1), cache


def _language_id(name: str, languages: Mapping[str, int]) -> int:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    code = TO_LANGUAGE_CODE.get(name.lower(), name.lower().strip("<|>"))
    if f"<|{code}|>" not in languages:
        raise InputError(f"The model knows no language {name!r}. {suggestion(name, TO_LANGUAGE_CODE)}")
    return languages[f"<|{code}|>"]
