"""Making a tokenizer follow its tokenizer.json. Upstream's classes replace some of its steps with their own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Mapping

from .._probes.versions import versions
from ..errors import UnsupportedError

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase

_STEPS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
# Keywords that ask for other steps than the file's.
_STEP_OPTIONS = frozenset(
    {"add_prefix_space", "do_lower_case", "strip_accents", "tokenize_chinese_chars", "trim_offsets", "legacy"}
    | {"from_slow", "fix_mistral_regex", "normalize", "keep_accents", "tokenizer_file", "vocab_file"}
)
_SAMPLE = "The ferry left at 10:45, didn't it"


def follow_file(
    tokenizer: PreTrainedTokenizerBase, definition: str, options: Mapping[str, Any], load: Callable[[], Any]
) -> None:
    """`options` are those that `tokenizer` was loaded with, and `load` gives one without any."""
    backend: Any = getattr(tokenizer, "_tokenizer", None)
    if not hasattr(backend, "from_str"):  # a Python tokenizer, which reads other files
        return
    # Languages, tasks and the caller's own options are written into the last step.
    keeps_own_ends = hasattr(tokenizer, "src_lang") or hasattr(tokenizer, "prefix_tokens")
    keeps_own_ends = keeps_own_ends or "add_bos_token" in options or "add_eos_token" in options
    wanted = backend.from_str(definition)
    asked = sorted(_STEP_OPTIONS.intersection(options))
    if asked:
        if _ids(load()._tokenizer) != _ids(wanted):
            raise UnsupportedError(
                f"With {versions}, {type(tokenizer).__name__} does not follow this tokenizer.json, so {asked[0]}= "
                "cannot be applied on top of it. Leave the keyword out."
            )
        return
    backend.model = wanted.model
    for step in _STEPS:
        if not (step == "post_processor" and keeps_own_ends):
            _set_step(backend, step, getattr(wanted, step))


def _ids(backend: Tokenizer) -> list[int]:
    return list(backend.encode(_SAMPLE, add_special_tokens=False).ids)


def _set_step(backend: Tokenizer, name: str, step: object) -> None:
    if step is None and getattr(backend, name) is None:
        return
    setattr(backend, name, step)
