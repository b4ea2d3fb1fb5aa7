"""`load_tokenizer`."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers

from .._probes.loader import loader
from .._probes.tokenizing import reads_tokenizer_json
from .checkpoint import Checkpoint
from .tokenizer_files import rewritten, stage
from .tokenizer_pipeline import follow_file
from .trust import check_runnable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def load_tokenizer(
    name_or_folder: str | os.PathLike[str], *, trust_remote_code: bool = False, **kwargs: Any
) -> PreTrainedTokenizerBase:
    """Load a tokenizer that gives the ids that the checkpoint's tokenizer.json defines.

    Args:
        name_or_folder: A name on the Hub, or a folder.
        trust_remote_code: Run code that comes with the checkpoint.
        **kwargs: Those of `AutoTokenizer.from_pretrained`.

    Returns:
        Upstream's tokenizer.

    Raises:
        InputError: The checkpoint is not found, or one of its files is not valid JSON.
        UnsupportedError: The tokenizer needs something that the installed `tokenizers` lacks.
    """
    checkpoint = Checkpoint(name_or_folder, kwargs)
    if checkpoint.hub_options.get("force_download"):
        checkpoint.tokenizer_folder(with_code=trust_remote_code)
    if not loader().downloads:
        saved = checkpoint.json("config.json")
        if saved is not None:
            check_runnable(checkpoint, saved, trust_remote_code)
    settings = checkpoint.json("tokenizer_config.json") or {}
    definition = checkpoint.json("tokenizer.json")
    brings_code = trust_remote_code and "auto_map" in settings
    files = rewritten(checkpoint, settings, definition, kwargs.get("use_fast", True))

    def load(**options: object) -> PreTrainedTokenizerBase:
        if loader().downloads:
            options["trust_remote_code"] = trust_remote_code
        if files:
            with tempfile.TemporaryDirectory() as folder:
                return _from_staged(stage(checkpoint, files, Path(folder), brings_code), checkpoint, options)
        if loader().downloads:
            options.update(checkpoint.upstream_options(loader().token_keyword))
            return transformers.AutoTokenizer.from_pretrained(checkpoint.name, **options)
        return _from_folder(checkpoint.tokenizer_folder(), options)

    tokenizer = load(**kwargs)
    file = checkpoint.file("tokenizer.json") if definition is not None and not brings_code else None
    if file is not None:
        text = json.dumps(files["tokenizer.json"]) if "tokenizer.json" in files else file.read_text("utf-8-sig")
        follow_file(tokenizer, text, kwargs, load)
    return tokenizer


def _from_folder(folder: str, options: dict[str, Any]) -> PreTrainedTokenizerBase:
    if os.path.exists(os.path.join(folder, "config.json")) or loader().downloads:
        return transformers.AutoTokenizer.from_pretrained(folder, **options)
    # Early releases choose the class by the model's config, which a folder that holds only a tokenizer lacks.
    name = (Checkpoint(folder, {}).json("tokenizer_config.json") or {}).get("tokenizer_class") or "AutoTokenizer"
    is_fast = options.pop("use_fast", True) and reads_tokenizer_json() and hasattr(transformers, name + "Fast")
    return getattr(transformers, name + "Fast" * is_fast, transformers.AutoTokenizer).from_pretrained(folder, **options)


def _from_staged(folder: Path, checkpoint: Checkpoint, options: dict[str, Any]) -> PreTrainedTokenizerBase:
    tokenizer = _from_folder(str(folder), options)
    # The folder is deleted, and a tokenizer copies its sentencepiece model from this path when it is saved.
    vocabulary = getattr(tokenizer, "vocab_file", None)
    if vocabulary and os.path.islink(vocabulary):
        tokenizer.vocab_file = os.readlink(vocabulary)
    tokenizer.name_or_path = checkpoint.name
    return tokenizer
