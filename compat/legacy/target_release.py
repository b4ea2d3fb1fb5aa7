"""Which releases a piece of code may have been written for, judging by what it imports, uses and declares."""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from pathlib import Path
from typing import Iterator, NamedTuple

from .._probes.versions import TargetReleases
from ..changes.keywords import old_spellings
from ..changes.names import places_of
from ..changes.releases import named_release
from ..errors import InputError

# Code that has one of these words is from before that change, or that release. `_words` adds the phrases.
_OLD_WORDS = {
    **{change: old_spellings(change) for change in ("labels-keyword", "eval-strategy")},
    "past-keyword": ("past as a keyword",),
    "pad-to-max-length": ("pad_to_max_length",),
    "cache-seen-tokens": ("get_usable_length", "seen_tokens"),
    "cache-legacy-converters": ("from_legacy_cache", "to_legacy_cache"),
    "model-helpers": ("get_head_mask", "_prune_heads", "_tie_or_clone_weights"),
    "rope-parameters": ("rope_scaling",),
    "tied-weights-dict": ("tied keys as a list",),
    "encode-plus": ("encode_plus", "batch_encode_plus"),
    "4.54": ("_supports_cache_class", "_supports_flash_attn_2"),
}
# Code that has one of these is from that change or release, or later.
_NEW_WORDS = {
    "named-outputs": (".logits", ".loss", ".last_hidden_state", ".past_key_values"),
    "rope-parameters": ("rope_parameters",),
    "tied-weights-dict": ("tied keys as a dict",),
    "5.0": ("is_first_iteration",),
    "5.4": ("next_sequence_length",),
}
_BASES = re.compile(r"Pre[Tt]rained(Model|Config)$|(Model|Config|ForCausalLM|ForConditionalGeneration)$")


class SourceFacts(NamedTuple):
    """What the files of one model, or one script, say."""

    words: frozenset[str]
    imports: frozenset[tuple[str, str]]
    """Each a module of transformers and a name, that no `try` guards."""
    guarded_lines: frozenset[int]
    """Of the first file: its imports inside a `try`, by which it finds out for itself what the release has."""
    defines_model: bool
    text: str


def stated(written_for: str) -> TargetReleases:
    if not isinstance(written_for, str):
        raise InputError(f"written_for must be text, such as '4.30': as a number, that is {written_for!r}.")
    return TargetReleases(named_release(written_for), None, is_stated=True)


@lru_cache(maxsize=256)
def target_releases(source: SourceFacts) -> TargetReleases:
    firsts = [change for change, words in _NEW_WORDS.items() if source.words.intersection(words)]
    befores = [change for change, words in _OLD_WORDS.items() if source.words.intersection(words)]
    for module, name in source.imports:
        places = places_of(name)
        firsts += [str(place.since) for place in places[:1]]
        ends = [place.until for place in places if place.module == module]  # oldest first
        befores += [str(ends[-1])] if ends and all(ends) else []
        if re.fullmatch(r"(modeling|tokenization|configuration)_(?!.*utils|outputs|layers|python|mistral)\w+", module):
            befores.append("model-modules")
    if "forward takes cache" in source.words and "past_key_values" not in source.words and "Cache" in source.words:
        firsts.append("cache-keyword")
    return TargetReleases.between(firsts, befores)


@lru_cache(maxsize=256)
def read_source(file: Path, stamp: int) -> SourceFacts:
    """`stamp` changes with the file."""
    trees = {path: ast.parse(path.read_bytes()) for path in _family(file)}
    words: set[str] = set()
    bases: set[str] = set()
    imports: set[tuple[str, str]] = set()
    guarded = {path: _guarded_lines(tree) for path, tree in trees.items()}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            words.update(_words(node))
            if isinstance(node, ast.ClassDef):
                bases.update(getattr(base, "attr", None) or getattr(base, "id", "") for base in node.bases)
            elif isinstance(node, ast.ImportFrom) and node.lineno not in guarded[path] and not node.level:
                package, _, module = (node.module or "").partition(".")
                imports.update((module, alias.name) for alias in node.names if package == "transformers")
    text = "\n".join(path.read_bytes().decode(errors="replace") for path in trees)
    defines_model = "transformers" in text and any(map(_BASES.search, bases))
    return SourceFacts(frozenset(words), frozenset(imports), frozenset(guarded[file]), defines_model, text)


def _family(file: Path) -> list[Path]:
    """The file, its config's or model's file, and the neighbours that these import."""
    partners = (file.name.replace("configuration_", "modeling_"), file.name.replace("modeling_", "configuration_"))
    is_remote = "transformers_modules" in file.parts
    others = sorted(file.parent.glob("*.py")) if is_remote else [file.with_name(name) for name in partners]
    found = list(dict.fromkeys([file, *filter(Path.is_file, others)]))
    for path in found:  # it grows while it is read
        for name in re.findall(rb"(?m)^from \.(\w+) import", path.read_bytes()):
            neighbour = path.with_name(name.decode() + ".py")
            if neighbour.is_file() and neighbour not in found and len(found) < 16:
                found.append(neighbour)
    return found


def _guarded_lines(tree: ast.AST) -> set[int]:
    blocks = (node.body for node in ast.walk(tree) if isinstance(node, ast.Try))
    return {node.lineno for block in blocks for node in block if isinstance(node, (ast.Import, ast.ImportFrom))}


def _words(node: ast.AST) -> Iterator[str]:
    yield from (word for field in ("id", "attr", "arg", "name") if isinstance(word := getattr(node, field, None), str))
    if isinstance(node, ast.Attribute):
        yield f".{node.attr}"
    elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "_tied_weights_keys":
        yield {ast.List: "tied keys as a list", ast.Dict: "tied keys as a dict"}.get(type(node.value), "")
    elif isinstance(node, ast.FunctionDef) and node.name == "forward":
        yield from (f"forward takes {argument.arg}" for argument in node.args.args)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "model":
        yield from (f"{keyword.arg} as a keyword" for keyword in node.keywords)
