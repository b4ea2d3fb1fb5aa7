"""How a model differs from one that its class has just built, in the modules that handle a cache."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Iterator, NamedTuple

from torch import nn

from .signatures import overrides, read_signature

_TAKES_CACHE = re.compile(r"cache|past|^mems$|^layer_state$")
_WRAPPER = re.compile(r"\.(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\b")
# Training switches these, and `choose_route` looks at them itself.
_SWITCHES = re.compile(r"^_|^training$|checkpointing|^output_|^supports_|^name_or_path$|^loss_type$|^is_loaded|drop")
_SCALARS = (bool, int, float, str, type(None))


class BuiltModules(NamedTuple):
    """The modules of a twin that take a cache. Each is known by its path without layer numbers."""

    homes: dict[str, set[str]]  # the Python modules that define their classes
    attributes: dict[str, dict[str, set[object]]]  # the values that each scalar attribute has in some layer
    forwards: dict[str, int]  # for each class by name, the id of its `forward`
    numbers_layers: bool  # each layer has a `layer_idx` of its own, which is its place in the cache

    @staticmethod
    def of(twin: nn.Module) -> BuiltModules:
        types = {kind for kind in {type(module) for module in twin.modules()} if _takes_cache(kind)}
        homes: dict[str, set[str]] = defaultdict(set)
        attributes: dict[str, dict[str, set[object]]] = defaultdict(lambda: defaultdict(set))
        for path, module in every_module(twin):
            if type(module) in types:
                homes[general_path(path)].add(type(module).__module__)
                for name, value in vars(module).items():
                    if isinstance(value, _SCALARS) and not _SWITCHES.search(name):
                        attributes[general_path(path)][name].add(value)
        forwards = {_name(kind): id(kind.forward) for kind in types}
        return BuiltModules(dict(homes), dict(attributes), forwards, not _layer_numbers_clash(twin))

    def unchanged_in(self, later: BuiltModules) -> BuiltModules:
        """Without the attributes that the twin has changed by running."""
        kept = {
            path: {name: values for name, values in own.items() if later.attributes.get(path, {}).get(name) == values}
            for path, own in self.attributes.items()
        }
        return self._replace(attributes=kept)

    def has_other_class_code(self, model: nn.Module) -> bool:
        """Whether a class's `forward` was replaced after the twin ran."""
        kinds = {type(module) for module in model.modules()}
        return any(self.forwards.get(_name(kind), id(kind.forward)) != id(kind.forward) for kind in kinds)

    def has_misnumbered_layers(self, model: nn.Module) -> bool:
        """After layers were repeated or removed, they would share a place in the cache or leave one empty."""
        return self.numbers_layers and _layer_numbers_clash(model)

    def edits(self, model: nn.Module) -> Iterator[str]:
        for path, module in every_module(model):
            place, kind = general_path(path), type(module)
            if place not in self.homes or kind.__module__.startswith("torch."):
                continue
            where = path.lstrip(".") or "the model"
            if path and kind.__module__ not in self.homes[place]:
                yield f"{where} was replaced by a {kind.__name__}"
            if _has_patched_forward(module):
                yield f"the forward of {where} was patched"
            for name, values in self.attributes.get(place, {}).items():
                # Sizes differ from the twin's by design, so only switches and optional settings are compared.
                value = vars(module).get(name)
                is_switched = type(value) is bool and value not in values
                if is_switched or (values == {None} and type(value) in (int, float)):
                    yield f"{where} has {name}={value}"


def every_module(module: nn.Module, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, nn.Module]]:
    """Like `named_modules`, but a module that stands in two places comes twice."""
    yield path, module
    for name, child in module._modules.items():
        if child is not None and id(child) not in (*above, id(module)):
            yield from every_module(child, f"{path}.{name}", (*above, id(module)))


def general_path(path: str) -> str:
    return re.sub(r"\.\d+\b", ".*", _WRAPPER.sub("", path))


def _name(kind: type[nn.Module]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _takes_cache(kind: type) -> bool:
    return any(map(_TAKES_CACHE.search, read_signature(*overrides(kind, "forward")).keywords))


def _layer_numbers_clash(model: nn.Module) -> bool:
    for path, module in every_module(model):
        number, place = vars(module).get("layer_idx"), re.findall(r"\.(\d+)\b", path)
        if type(number) is int and place and number != int(place[0]):
            return True
    return False


def _has_patched_forward(module: nn.Module) -> bool:
    """accelerate and `torch.compile` wrap the class's own `forward`, and some releases leave it bound to the module."""
    own = vars(module)
    forward = own.get("forward")
    if forward is None:
        return False
    if "_hf_hook" in own and getattr(forward, "args", (None,))[:1] == (module,):
        forward = own.get("_old_forward", forward)
    elif "_hf_hook" in own and getattr(forward, "__wrapped__", None) == own.get("_old_forward"):
        forward = own["_old_forward"]  # accelerate before 0.24
    if "_original_forward" in own:  # accelerate's mixed precision
        forward = own["_original_forward"]
    forward = getattr(forward, "_torchdynamo_orig_callable", forward)
    return getattr(forward, "__func__", None) is not type(module).forward
