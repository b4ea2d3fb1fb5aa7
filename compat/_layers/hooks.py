"""`hook`: one function around each decoder layer, or around its attention or its MLP."""

from __future__ import annotations

import inspect
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterable, Literal, Optional

from torch import Tensor, nn

from .._model.wrappers import unwrap
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError, suggestion
from .hook_call import Arguments, HookCall, Parameters, arguments_after, count_now, result_after
from .structure import attention_in, decoder_layers, language_model, mlp_in

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle

HookFunction = Callable[[HookCall], Optional[Tensor]]
_PARTS: dict[str, Callable[[nn.Module], nn.Module | None]] = {
    "layer": lambda layer: layer,
    "attention": attention_in,
    "mlp": mlp_in,
}


class HookHandle:
    """The hooks of one call of `hook`. As a context manager, it removes them at the end."""

    def __init__(self, handles: list[RemovableHandle]) -> None:
        self._handles = handles

    def remove(self) -> None:
        """Remove the hooks. A second call does nothing."""
        while self._handles:
            self._handles.pop().remove()

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def hook(
    model: nn.Module,
    part: Literal["layer", "attention", "mlp"],
    *,
    layers: Iterable[int] | None = None,
    before: HookFunction | None = None,
    after: HookFunction | None = None,
) -> HookHandle:
    """Call a function around one part of each decoder layer. Hooks run in the order in which they were added.

    Args:
        model: A transformers model, wrapped or not.
        part: `"layer"`, `"attention"` or `"mlp"`.
        layers: Their indices, of which negative ones count from the end. By default, every layer that has the part.
        before: Gets a `HookCall` before the module runs. A tensor that it returns replaces the input.
        after: Gets a `HookCall` afterwards. A tensor that it returns replaces the output.

    Returns:
        A handle that removes the hooks.

    Raises:
        InputError: An argument is wrong.
        UnsupportedError: A named layer lacks the part, or every layer does; or torch is older than 2.1.
    """
    if part not in _PARTS:
        raise InputError(f"part must be one of {', '.join(_PARTS)}, not {part!r}. {suggestion(str(part), _PARTS)}")
    if not (before or after) or not all(callable(function) for function in (before, after) if function is not None):
        raise InputError("hook needs a function as before= or after=.")
    if "always_call" not in inspect.signature(nn.Module.register_forward_hook).parameters:
        raise UnsupportedError(f"With {versions}, hooks cannot see keywords and clean up after errors. Use torch 2.1.")
    inner = unwrap(model)
    stack = decoder_layers(inner)
    modules = {index: _PARTS[part](stack[index]) for index in _indices(layers, len(stack))}
    lacking = [index for index, module in modules.items() if module is None]
    if lacking and (layers is not None or len(lacking) == len(stack)):
        raise UnsupportedError(f"Layer {lacking[0]} of {type(inner).__name__} has no module of its own for {part!r}.")
    if len({id(layer) for layer in stack}) < len(stack):
        raise UnsupportedError("One module stands at several indices, so a hook cannot tell which layer is running.")
    if part == "attention" and hasattr(language_model(inner), "set_attention_type"):  # BigBird
        raise UnsupportedError(
            f"{type(inner).__name__} replaces its attention modules as it runs, and their hooks too."
        )

    running = _Running()
    handles = _follow(language_model(inner), running)
    for index, module in modules.items():
        if module is not None:
            handles += _follow(stack[index], running, index) if part == "mlp" else []
            handles += _hook_module(inner, module, index, part == "mlp", running, before, after)
    return HookHandle(handles)


def _indices(layers: Iterable[int] | None, count: int) -> list[int]:
    if layers is None:
        return list(range(count))
    indices = list(layers) if isinstance(layers, Iterable) else None
    if indices is None or not all(hasattr(index, "__index__") and -count <= index < count for index in indices):
        raise InputError(f"layers must be a list of indices of the model's {count} layers, not {indices or layers!r}.")
    return [int(index) % count for index in indices]


class _Running(threading.local):
    """The calls that enclose a hooked module, in this thread."""

    def __init__(self) -> None:
        self.stack: Arguments | None = None
        self.layer: Arguments | None = None
        self.count: int | Tensor | None = 0  # the tokens in the cache, before any layer has added to it or pruned it
        self.outer: list[tuple[nn.Module, Arguments | None, Arguments | None, int | Tensor | None]] = []


def _follow(module: nn.Module, running: _Running, index: int | None = None) -> list[RemovableHandle]:
    """Note the calls of the text stack, or of the layer at `index`. A hook may itself call the model."""
    parameters = Parameters.of(module)

    def enter(module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        running.outer.append((module, running.stack, running.layer, running.count))
        arguments = Arguments(parameters, args, keywords)
        if index is None or running.stack is None:
            running.count = count_now(arguments.cache(), index)
        running.stack, running.layer = (arguments, None) if index is None else (running.stack, arguments)

    def leave(module: nn.Module, *_: object) -> None:
        if running.outer and running.outer[-1][0] is module:  # or else another hook raised before `enter`
            running.stack, running.layer, running.count = running.outer.pop()[1:]

    return [
        module.register_forward_pre_hook(enter, with_kwargs=True),
        module.register_forward_hook(leave, always_call=True),
    ]


def _hook_module(
    model: nn.Module,
    module: nn.Module,
    index: int,
    is_mlp: bool,
    running: _Running,
    before: HookFunction | None,
    after: HookFunction | None,
) -> list[RemovableHandle]:
    parameters = Parameters.of(module)

    def enter(module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if running.stack is None and not is_mlp:  # it is called apart from its model
            running.count = count_now(Arguments(parameters, args, keywords).cache(), index)
        if before is None:
            return None
        own = Arguments(parameters, args, keywords)
        call = HookCall(model, module, index, own, running.layer if is_mlp else own, running.stack, running.count)
        hidden = before(call)
        changed = arguments_after(call, hidden if hidden is None else _checked(hidden, call.hidden_states, "before"))
        return changed and changed[1:]

    def leave(module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any], result: object) -> object:
        assert after is not None
        own = Arguments(parameters, args, keywords)
        around = running.layer if is_mlp else own
        call = HookCall(model, module, index, own, around, running.stack, running.count, result)
        hidden = after(call)
        return result_after(call, hidden if hidden is None else _checked(hidden, call.output, "after"))

    handles = [module.register_forward_pre_hook(enter, with_kwargs=True)]
    return handles if after is None else [*handles, module.register_forward_hook(leave, with_kwargs=True)]


def _checked(returned: object, replaced: Tensor | None, name: str) -> Tensor:
    assert replaced is not None
    if not isinstance(returned, Tensor) or returned.shape != replaced.shape:
        found = list(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
        raise InputError(f"{name}= must return None or a tensor of shape {list(replaced.shape)}, not {found}.")
    return returned
