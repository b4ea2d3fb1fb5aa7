"""Which releases a piece of code may have been written for, told from what it imports, uses and declares."""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from pathlib import Path
from typing import Iterator, NamedTuple

from packaging.version import InvalidVersion, Version

from ..changes.names import places_of
from ..changes.records import CHANGES
from ..changes.releases import named_release
from ..errors import InputError

# Code that uses one of these words is from before that change.
_OLD_WORDS = {
    "past-keyword": "lm_labels masked_lm_labels",
    "pad-to-max-length": "pad_to_max_length",
    "eval-strategy": "evaluation_strategy",
    "cache-seen-tokens": "get_usable_length seen_tokens _supports_cache_class _supports_flash_attn_2",
    "cache-legacy-converters": "from_legacy_cache to_legacy_cache",
    "head-mask": "get_head_mask _prune_heads _tie_or_clone_weights",
    "rope-parameters": "rope_scaling",
    "encode-plus": "encode_plus batch_encode_plus",
}
# And with one of these, from that change or later.
_NEW_WORDS = {
    "named-outputs": ".logits .loss .last_hidden_state .past_key_values",
    "rope-parameters": "rope_parameters is_first_iteration",
    "cache-position-gone": "next_sequence_length",
}
_BASES = re.compile(r"Pre[Tt]rained(Model|Config)$|(Model|Config|ForCausalLM|ForConditionalGeneration)$")


class Source(NamedTuple):
    """What the files of one model, or one script, say."""

    words: frozenset[str]
    imports: frozenset[tuple[str, str]]
    """Each a module of transformers and a name, that no `try` guards."""
    guarded_lines: frozenset[int]
    """Of the first file: its imports inside a `try`, by which it finds out for itself what the release has."""
    defines_model: bool
    text: str


class Era(NamedTuple):
    first: Version
    before: Version | None
    is_stated: bool = False

    def may_predate(self, change: str) -> bool:
        return self.first < _since(change)

    def predates(self, change: str, saved_by: str | None = None) -> bool | None:
        """None if nothing tells. The release that saved a checkpoint counts only if the code can be of that release."""
        since = _since(change)
        if self.is_stated or self.first >= since:
            return self.first < since
        if self.before is not None and self.before <= since:
            return True
        saver = _if_release(saved_by)
        return None if saver is None or (self.before is not None and saver >= self.before) else saver < since


def _since(change: str) -> Version:
    """A record's ID, or a release for a detail too small to have a record."""
    return Version(CHANGES[change].since if change in CHANGES else change)


def _if_release(text: str | None) -> Version | None:
    try:
        return Version(Version(text).base_version) if text else None
    except InvalidVersion:
        return None


def stated(written_for: str) -> Era:
    if not isinstance(written_for, str):
        raise InputError(f"written_for must be text, such as '4.30': as a number, that is {written_for!r}.")
    return Era(named_release(written_for), None, is_stated=True)


@lru_cache(maxsize=256)
def era_of(source: Source) -> Era:
    firsts, befores = [Version("0")], []
    for module, name in source.imports:
        places = places_of(name)
        firsts += [place.since for place in places[:1]]
        ends = [place.until for place in places if place.module == module]
        befores += [max(filter(None, ends))] if ends and all(ends) else []
        if re.fullmatch(r"(modeling|tokenization|configuration)_(?!.*utils|outputs|layers|python|mistral)\w+", module):
            befores.append(_since("model-modules"))
    befores += [_since(change) for change, words in _OLD_WORDS.items() if source.words & set(words.split())]
    firsts += [_since(change) for change, words in _NEW_WORDS.items() if source.words & set(words.split())]
    befores += [_since("tied-weights-dict")] * ("tied keys as a list" in source.words)
    befores += [_since("past-keyword")] * ("past as a keyword" in source.words)
    firsts += [_since("tied-weights-dict")] * ("tied keys as a dict" in source.words)
    if "forward takes cache" in source.words and "past_key_values" not in source.words and "Cache" in source.words:
        firsts.append(_since("cache-keyword"))
    first = max(firsts)
    # Code with signs of both is kept up for several releases, and is as new as its newest sign.
    return Era(first, min((before for before in befores if before > first), default=None))


@lru_cache(maxsize=256)
def read_source(file: Path, stamp: int) -> Source:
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
    return Source(frozenset(words), frozenset(imports), frozenset(guarded[file]), defines_model, text)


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
