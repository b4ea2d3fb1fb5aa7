"""A later release's tokenizer files, in a form that the installed one reads."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any, Iterator

import transformers

from .._probes.tokenizing import keeps, reads_tokenizer_json
from .._probes.versions import versions
from ..errors import UnsupportedError
from .checkpoint import Checkpoint

_LATER_SETTINGS = ("backend", "is_local", "local_files_only", "model_specific_special_tokens")


def rewritten(
    checkpoint: Checkpoint, settings: dict[str, Any], definition: dict[str, Any] | None, is_fast: bool
) -> dict[str, Any]:
    """The content of each file that must differ from the checkpoint's, by name. Empty if none must."""
    files: dict[str, Any] = {}
    own_settings = _settings(settings)
    if not reads_tokenizer_json():
        own_settings = _with_plain_tokens(own_settings)
        special = checkpoint.json("special_tokens_map.json") or {}
        if not hasattr(transformers, "PreTrainedTokenizerBase") and _with_plain_tokens(special) != special:
            files["special_tokens_map.json"] = _with_plain_tokens(special)
    if own_settings != settings:
        files["tokenizer_config.json"] = own_settings
    if definition is None:
        return files
    if reads_tokenizer_json() and (is_fast or hasattr(transformers, "TokenizersBackend")):
        own_definition = _definition(definition)
        files.update({} if own_definition is definition else {"tokenizer.json": own_definition})
    elif not any(map(checkpoint.file, ("vocab.json", "vocab.txt", "spiece.model", "sentencepiece.bpe.model"))):
        files.update(_vocabulary_files(definition))
    return files


def _settings(saved: dict[str, Any]) -> dict[str, Any]:
    if hasattr(transformers, "TokenizersBackend"):
        return saved
    settings = {name: value for name, value in saved.items() if name not in _LATER_SETTINGS}
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if isinstance(settings.get("extra_special_tokens"), list):  # in 4.x this name is that of a dict
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if saved.get("model_specific_special_tokens"):
        settings["extra_special_tokens"] = saved["model_specific_special_tokens"]
    return settings


def _with_plain_tokens(settings: dict[str, Any]) -> dict[str, Any]:
    """Early releases take a special token only as a string."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value["content"] if isinstance(value, dict) and "content" in value else value

    return {name: plain(value) for name, value in settings.items() if value is not None}


def _definition(saved: dict[str, Any]) -> dict[str, Any]:
    """`saved` itself if nothing must change."""
    model, definition = saved["model"], saved
    merges = model.get("merges")
    if merges and isinstance(merges[0], list) and not keeps("merges as pairs"):
        if any(" " in part for pair in merges for part in pair):
            raise _unreadable("merges that hold a space")
        definition = {**saved, "model": {**model, "merges": [" ".join(pair) for pair in merges]}}
    for feature in ("byte_fallback", "ignore_merges"):
        if model.get(feature) and not keeps(feature):
            raise _unreadable(feature)
    steps = [step for part in ("pre_tokenizer", "decoder") for step in _steps(saved.get(part))]
    if any(step.get("use_regex") is False for step in steps) and not keeps("use_regex"):
        raise _unreadable("use_regex")
    if any(step["type"] == "Metaspace" and "add_prefix_space" not in step for step in steps) and not keeps("split"):
        definition = json.loads(json.dumps(definition))
        for step in (step for part in ("pre_tokenizer", "decoder") for step in _steps(definition.get(part))):
            if step["type"] == "Metaspace":
                if step.get("split") is False or (step["prepend_scheme"] == "first" and not keeps("prepend_scheme")):
                    raise _unreadable("a Metaspace step with later options")
                step["add_prefix_space"] = step["prepend_scheme"] != "never"
    return definition


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if part:
        yield part
        for inner in part.get("pretokenizers") or part.get("decoders") or ():
            yield from _steps(inner)


def _vocabulary_files(definition: dict[str, Any]) -> dict[str, Any]:
    """Before 4.0, only the Python tokenizers of GPT-2's and BERT's kind can be made from a tokenizer.json."""
    model, splitter = definition["model"], definition.get("pre_tokenizer") or {}
    added = {token["content"]: token["id"] for token in definition["added_tokens"]}
    files: dict[str, Any] = {"added_tokens.json": {t: i for t, i in added.items() if t not in model["vocab"]}}
    if splitter.get("type") == "ByteLevel" and splitter.get("use_regex", True) and not definition.get("normalizer"):
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
        return {**files, "vocab.json": model["vocab"], "merges.txt": "\n".join(["#version: 0.2", *merges, ""])}
    if splitter.get("type") == "BertPreTokenizer":
        return {**files, "vocab.txt": "\n".join([*sorted(model["vocab"], key=model["vocab"].get), ""])}
    raise _unreadable("a tokenizer that only a tokenizer.json defines")


def _unreadable(what: str) -> UnsupportedError:
    return UnsupportedError(f"The tokenizer needs {what}, which {versions} cannot read. Upgrade transformers.")


def stage(checkpoint: Checkpoint, files: dict[str, Any], folder: Path, with_code: bool) -> Path:
    """Fill the folder with the checkpoint's small files, and `files` in place of those of their names."""
    for file in Path(checkpoint.tokenizer_folder(with_code)).iterdir():
        if file.name not in files and file.suffix not in (".safetensors", ".bin"):
            try:
                (folder / file.name).symlink_to(file.resolve(), file.is_dir())
            except OSError:  # Windows allows links only to some users
                (shutil.copytree if file.is_dir() else shutil.copy)(file, folder / file.name)
    for name, content in files.items():
        (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder
