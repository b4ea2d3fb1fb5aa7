"""Reads a wheel of transformers without running it: its public names, and the settings of its configs."""

import ast
import re
import zipfile
from typing import NamedTuple

# Scripts and generated code, which nobody imports from.
_NOT_LIBRARY = re.compile(r"^(cli|commands|kernels)\b|(^|\.)(_|dummy_|convert_(?!slow_tokenizer$)|dependency_v)|_pb2")
_OTHER_FRAMEWORKS = re.compile(r"(^|[._])(tf|flax|keras)([._]|$)")
_OTHER_FRAMEWORKS_NAME = re.compile(r"^(TF|Flax|FLAX_|tf_)|(^|_)(tf2?|flax)_(?!available)")
_FLAT_MODEL = re.compile(r"^(configuration|modeling|tokenization|retrieval)_(?!.*(utils|outputs)|.*_(common|python)$)")
_NOISE = {"logger", "T", "TYPE_CHECKING", "main"}


class Module(NamedTuple):
    defined: frozenset
    imported: frozenset  # from elsewhere in transformers
    starred: tuple


class Wheel:
    """Files that are the same in several wheels are parsed once."""

    _parsed = {}  # noqa: RUF012 - shared on purpose

    def __init__(self, path):
        self._zip = zipfile.ZipFile(path)
        self._files = {
            ".".join(info.filename[: -len(".py")].split("/")[1:]).removesuffix("__init__").rstrip("."): info
            for info in self._zip.infolist()
            if info.filename.endswith(".py")
        }
        self._is_flat = "models" not in self._files  # to 3.5

    def _read(self, module, parse):
        info = self._files[module]
        key = (parse, info.filename, info.CRC)
        if key not in self._parsed:
            self._parsed[key] = parse(self._zip.read(info).decode())
        return self._parsed[key]

    def _is_model(self, module):
        if self._is_flat:
            return bool(_FLAT_MODEL.match(module)) and not module.endswith("_auto")
        return module.startswith("models") and not module.startswith("models.auto.")

    def library(self):
        """The modules that belong to no one model; the top level is the module with an empty name."""
        return {
            module: self._read(module, _parse_module)
            for module in self._files
            if not (self._is_model(module) or _NOT_LIBRARY.search(module) or _OTHER_FRAMEWORKS.search(module))
        }

    def is_package(self, module):
        return self._files[module].filename.endswith("__init__.py")

    def exported_by_models(self):
        """From 4.50 the top level takes whatever a model's file lists in `__all__`."""
        if not any(source.startswith("models") for source in self._read("", _parse_module).starred):
            return set()
        files = [name for name in self._files if name.startswith("models.") and ".modular_" not in name]
        return {name for module in files for name in self._read(module, _parse_all)}

    def settings(self):
        """{(model type, setting): (default, its other names, whether the model's code reads it)}"""
        found = {}
        for module in self._files:
            if self._is_model(module) and "configuration_" in module:
                code = module.replace("configuration_", "modeling_")
                read = self._read(code, _parse_reads) if code in self._files else None
                for model_type, defaults, aliases in self._read(module, _parse_configs):
                    for name, default in defaults.items():
                        others = sorted(alias for alias, target in aliases.items() if target == name)
                        found[model_type, name] = (default, others, read is None or bool({name, *others} & read))
        return found


def is_public(name):
    return not (name.startswith("_") or name in _NOISE or _OTHER_FRAMEWORKS_NAME.search(name))


def _statements(body):
    """Those that run at import."""
    for node in body:
        if isinstance(node, ast.If) and "__name__" not in ast.dump(node.test):
            yield from _statements(node.body + node.orelse)
        elif isinstance(node, ast.Try):
            yield from _statements(node.body + node.orelse + [line for h in node.handlers for line in h.body])
        else:
            yield node


def _parse_module(source):
    defined, imported, starred = set(), set(), []
    tree = ast.parse(source)
    for node in _statements(tree.body):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            defined.add(node.name)
        elif isinstance(node, ast.ImportFrom) and node.level and node.module:
            imported.update(alias.asname or alias.name for alias in node.names)
            starred += [node.module] * (node.names[0].name == "*")
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = [
                item.id for item in getattr(node, "targets", None) or [node.target] if isinstance(item, ast.Name)
            ]
            # Other lower-case variables are leftovers of the module's own set-up.
            is_alias = isinstance(node.value, ast.Name) and node.col_offset == 0
            defined.update(name for name in targets if is_alias or not name.islower() or name.startswith("is_"))
    lazy = [node for node in _statements(tree.body) if _fills_lazy_table(node)]
    if lazy:  # what such a package imports is for itself, or for type checkers
        defined, imported = set(), {name for node in lazy for name in _listed(node)}
    return Module(frozenset(defined), frozenset(imported - {"*"}), tuple(starred))


def _fills_lazy_table(node):
    return isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)) and re.match(
        r"_import_structure\b", ast.unparse(node)
    )


def _listed(statement):
    for node in ast.walk(statement):
        is_append = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "append"
        items = node.args if is_append else node.elts if isinstance(node, ast.List) else ()
        yield from (item.value for item in items if isinstance(item, ast.Constant))


def _parse_all(source):
    listed = re.search(r"^__all__ = \[(.*?)\]", source, re.MULTILINE | re.DOTALL)
    return re.findall(r'"(\w+)"', listed[1]) if listed else []


def _parse_reads(source):
    return set(re.findall(r'config(?:\.|, ")(\w+)', source))


def _parse_configs(source):
    configs = []
    for owner in ast.parse(source).body:
        constants, defaults = {}, {}
        for node in owner.body if isinstance(owner, ast.ClassDef) else ():
            if isinstance(node, ast.Assign):
                constants[ast.unparse(node.targets[0])] = _literal(node.value)
            elif isinstance(node, ast.AnnAssign) and node.value:  # configs are dataclasses from 5.4
                defaults[node.target.id] = _literal(node.value)
            elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
                pairs = zip(reversed(node.args.args), reversed(node.args.defaults), strict=False)
                defaults.update((argument.arg, _literal(value)) for argument, value in pairs)
        if constants.get("model_type"):
            configs.append((constants["model_type"], defaults, constants.get("attribute_map") or {}))
    return configs


def _literal(node):
    try:
        return ast.literal_eval(node)
    except ValueError:  # computed, so not known
        return None
