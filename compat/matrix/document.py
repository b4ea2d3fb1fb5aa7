"""A YAML file as nodes of text with their lines. YAML's own typing would turn 4.30 into 4.3."""

from pathlib import Path

import yaml

from ..errors import InputError, suggestion

MAX_BYTES = 1_000_000
MAX_NODES = 100_000


def read_document(file: Path) -> yaml.Node | None:
    if not file.is_file():
        raise InputError(f"{file} does not exist. `compat matrix init` writes one.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of 1 MB.")
    try:
        with file.open("rb") as stream:
            root: yaml.Node | None = yaml.compose(stream, yaml.BaseLoader)
        if root is not None and _expanded_size(root, {}) > MAX_NODES:
            raise InputError(f"{file} holds more than {MAX_NODES:,} values once its aliases are expanded.")
    except yaml.MarkedYAMLError as problem:
        raise InputError(_invalid(file, problem)) from problem
    except yaml.YAMLError as problem:
        raise InputError(f"{file} is not text in UTF-8 or UTF-16. Save it as UTF-8. {problem}") from problem
    except RecursionError:
        raise InputError(f"{file} is nested too deeply, or one of its aliases contains itself.") from None
    return root


def _invalid(file: Path, problem: yaml.MarkedYAMLError) -> str:
    mark = problem.problem_mark or problem.context_mark
    text = ", ".join(filter(None, (problem.context, problem.problem)))
    hint = ""
    if "block scalar" in text or "'>'" in text:
        hint = ' Put a range in quotes: ">=4.45".'
    elif r"'\t'" in text:
        hint = " Use spaces, not tabs."
    elif "'`'" in text:
        hint = " Remove the ``` lines of Markdown."
    elif "\N{NO-BREAK SPACE}".encode() in file.read_bytes():
        hint = " The file holds no-break spaces, as text from a web page does. Type plain ones."
    return f"{file}, line {mark.line + 1 if mark else 1}: this is not valid YAML: {text}.{hint}"


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        pairs = isinstance(node, yaml.MappingNode)
        children = (
            () if isinstance(node, yaml.ScalarNode) else [n for p in node.value for n in p] if pairs else node.value
        )
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def mapping(node: yaml.Node, keys: tuple[str, ...], required: str | None = None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise error(node, f"expected '{required or keys[0]}: ...' here, with a space after the colon.")
    entries: dict[str, yaml.Node] = {}
    merged: dict[str, yaml.Node] = {}
    for key_node, value in node.value:
        key = text(key_node, "a key")
        if key == "<<":
            for source in reversed(items(value, key)):
                merged.update(mapping(source, keys))
        elif key not in keys:
            hint = "Put a value with a comma in quotes." if node.flow_style and not value.value else None
            raise error(key_node, f"there is no key {key!r}. {hint or suggestion(key.lower(), keys)}")
        elif key in entries:
            raise error(key_node, f"the key {key!r} is repeated. Keep one, or start a new cell with '- '.")
        else:
            entries[key] = value
    if required and required not in {**merged, **entries}:
        raise error(node, f"the key {required!r} is missing.")
    return {**merged, **entries}


def items(node: yaml.Node, key: str) -> list[yaml.Node]:
    """A single value stands for a list of one."""
    if not node.value:
        raise error(node, f"{key} needs at least one entry.")
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def text(node: yaml.Node, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise error(node, f"{what} needs a single value.")
    return str(node.value).strip()


def error(node: yaml.Node, message: str) -> InputError:
    return InputError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {message}")
