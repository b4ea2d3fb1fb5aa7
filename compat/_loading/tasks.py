"""Which class a checkpoint is loaded as."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import transformers

from .._probes.versions import versions
from ..errors import InputError, UnsupportedError, suggestion

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class _Task(NamedTuple):
    names: tuple[str, ...]
    auto_class: str
    class_ending: str


_TASKS = (
    _Task(("text-generation", "causal-lm"), "AutoModelForCausalLM", "ForCausalLM|LMHeadModel"),
    _Task(("text2text-generation", "seq2seq-lm"), "AutoModelForSeq2SeqLM", "ForConditionalGeneration|MTModel"),
    _Task(("fill-mask", "masked-lm"), "AutoModelForMaskedLM", "ForMaskedLM"),
    _Task(
        ("text-classification", "sequence-classification"),
        "AutoModelForSequenceClassification",
        "ForSequenceClassification",
    ),
    _Task(("token-classification",), "AutoModelForTokenClassification", "ForTokenClassification"),
    _Task(("question-answering",), "AutoModelForQuestionAnswering", "ForQuestionAnswering"),
    _Task(("feature-extraction", "base"), "AutoModel", "Model"),
)


def model_class(task: str | None, config: PreTrainedConfig, remote_code: bool) -> Any:
    """A model class, or the auto class that picks one."""
    if task is not None:
        return _class_for(_named(task), config)
    name = (getattr(config, "architectures", None) or ["Model"])[0]
    remote = getattr(config, "auto_map", None) if remote_code else None
    for auto_class, reference in (remote or {}).items():
        if auto_class.startswith("AutoModel") and str(reference).endswith("." + name):
            return getattr(transformers, auto_class)
    own = getattr(transformers, name, None)
    if isinstance(own, type) and isinstance(config, getattr(own, "config_class", None) or ()):
        return own
    # Checkpoints keep names that upstream has since changed, such as T5WithLMHeadModel and LLaMAForCausalLM.
    if name.endswith("WithLMHeadModel") and getattr(config, "is_encoder_decoder", False):
        name = "ForConditionalGeneration"
    for known in _TASKS:
        if re.search(f"({known.class_ending})$", name):
            return _class_for(known, config)
    raise UnsupportedError(f"The checkpoint is a {name}, which {versions} lacks. Pass task= to choose another head.")


def _named(task: str) -> _Task:
    by_name = {name: known for known in _TASKS for name in known.names}
    if task.replace("_", "-") not in by_name:
        raise InputError(f"There is no task {task!r}. {suggestion(task, by_name)}")
    return by_name[task.replace("_", "-")]


def _class_for(task: _Task, config: PreTrainedConfig) -> Any:
    if hasattr(transformers, task.auto_class):
        return getattr(transformers, task.auto_class)
    # Before 3.0 one auto class stands for every language-model head, and would give BERT's for text generation.
    candidate = transformers.MODEL_WITH_LM_HEAD_MAPPING.get(type(config))
    if candidate is None or not re.search(f"({task.class_ending})$", candidate.__name__):
        raise UnsupportedError(f"{config.model_type} has no head for {task.names[0]} with {versions}.")
    return candidate
