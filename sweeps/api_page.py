"""Writes docs/api.md from the docstrings of the public names."""

import re
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
INTRO = """# API reference

`python sweeps/api_page.py` writes this page from the docstrings. The [other pages](../README.md#manual) explain each
topic, and cover the commands and the pytest fixtures.
"""


def public_objects():
    """Each public name's path and definition, with a class's own members after it."""
    package = griffe.load("compat", search_paths=[ROOT], docstring_parser="google")
    modules = [package, package["torch"], package["legacy"], package["testing"]]
    paths = [f"{module.path}.{name}" for module in modules for name in sorted(module.exports, key=str.lower)]
    for path in [*paths, "compat.matrix.sessions.add_sessions"]:
        found = package[path.removeprefix("compat.")]
        found = found.final_target if found.is_alias else found
        if found.is_attribute:  # an instance, which its class describes
            found = found.parent[str(found.annotation)]
        yield path, found
        for name, member in found.members.items() if found.is_class else ():
            if not name.startswith("_") and (member.is_function or member.docstring):
                yield f"{path}.{name}", member


def parameters(function):
    return [parameter for parameter in function.parameters if parameter.name not in ("self", "cls")]


def _signature(path, function):
    kinds, parts = griffe.ParameterKind, []
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    for parameter in parameters(function):
        if parameter.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = "" if parameter.default is None or parameter.kind in stars else f"={parameter.default}"
        parts.append(stars.get(parameter.kind, "") + parameter.name + default)
    return f"`{path.rpartition('.')[2]}({', '.join(parts)}) -> {function.returns}`"


def _one_line(text):
    return re.sub(r"\s*\n\s*", " ", text)


def _section(section):
    kinds = griffe.DocstringSectionKind
    if section.kind is kinds.text:
        return section.value
    if section.kind is kinds.returns:
        return "**Returns:** " + _one_line(" ".join(item.description for item in section.value))
    if section.kind is kinds.raises:
        return "\n".join(["**Raises:**\n", *(f"- `{e.annotation}`: {_one_line(e.description)}" for e in section.value)])
    title = "Attributes" if section.kind is kinds.attributes else "Arguments"
    items = (f"- `{item.name}` (`{item.annotation}`): {_one_line(item.description)}" for item in section.value)
    return "\n".join([f"**{title}:**\n", *items])


def page():
    blocks = [INTRO.rstrip()]
    for path, found in public_objects():
        blocks.append(f"{'###' if found.parent.is_class else '##'} `{path}`")
        blocks += [_signature(path, found)] if found.is_function else []
        blocks += map(_section, found.docstring.parse(returns_multiple_items=False, returns_named_value=False))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
