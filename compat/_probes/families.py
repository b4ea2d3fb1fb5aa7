"""The routes of some well-known model families, found without any weights."""

from __future__ import annotations

import transformers

from .profile import Profile
from .report import ModelProbe, report

_FAMILIES = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "opt": "OPTForCausalLM",
    "bloom": "BloomForCausalLM",
    "bart": "BartForConditionalGeneration",
    "t5": "T5ForConditionalGeneration",
}


def probe_families() -> dict[str, ModelProbe]:
    """Those that the release has, each with its default config."""
    classes = {family: getattr(transformers, name, None) for family, name in _FAMILIES.items()}
    return {family: report(Profile(known, known.config_class())) for family, known in classes.items() if known}
