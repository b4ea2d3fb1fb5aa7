"""What each call must know of the caller's model: its class's profile, and what has changed on the model itself."""

from __future__ import annotations

import secrets
import weakref
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

import torch
from torch import nn

from .._execution.step import Job
from .._model.edits import every_module, general_path
from .._model.fingerprint import ModelFingerprint, checksum, config_settings, sample_weights
from .._model.tracing import is_exporting
from .._model.wrappers import WeightInfo, unwrap, weight_info
from .profile import Profile, forget, profile_of
from .versions import versions

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Ref = Callable[[], Any]  # a weak reference
# What PEFT keeps on each adapted layer, and changes when an adapter is switched, disabled or rescaled.
_ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "scaling")


class Inspection(NamedTuple):
    inner: PreTrainedModel  # without its wrappers
    profile: Profile
    weights: WeightInfo
    fingerprint: ModelFingerprint | None = None
    edit: str | None = None  # a change that no probe has covered
    misnumbered: bool = False  # its layers would not each get a place in a cache

    def job(self, model: nn.Module) -> Job:
        """For a call with no options. `model` is the inspected one, with its wrappers."""
        profile = self.profile
        return Job(
            model,
            self.inner,
            profile.route,
            width_limit=profile.position_limit,
            rope_switch=profile.rope_switch,
            warn_slow=profile.warn_slow,
            probes=profile,
            fixes=profile.fixes,
            edit=self.edit,
            misnumbered=self.misnumbered,
        )


def inspect_model(model: nn.Module) -> Inspection:
    inner = unwrap(model)
    profile = profile_of(inner)
    weights = weight_info(inner, profile.embedding_path)
    if profile.route.causal is False:
        return Inspection(inner, profile, weights)
    watch = _watches.get(inner)
    if watch is None or watch.profile() is not profile or watch.marks != watch.read_marks(inner):
        built = profile.findings.modules
        if built is not None and built.has_other_class_code(inner):
            forget(inner)
            profile = profile_of(inner)
        watch = _watches[inner] = _Watch(inner, profile, watch)
    edit = None if watch.is_verified or _on_trial.get() is inner else watch.edits[0]
    return Inspection(inner, profile, weights, watch.fingerprint, edit, watch.misnumbered)


@contextmanager
def trusting_edits(model: nn.Module) -> Iterator[None]:
    """For `verify`: in this thread, `model` takes the route of its twin whatever its edits."""
    token = _on_trial.set(unwrap(model))
    try:
        yield
    finally:
        _on_trial.reset(token)


def accept_edits(model: nn.Module) -> None:
    """The route of the twin has proved right with the model's present edits."""
    watch = _watches.get(inspect_model(model).inner)
    if watch is not None:
        watch.is_verified = True


class _Watch:
    """One thorough look at a model, and marks that show within microseconds whether another is needed.

    It refers to modules weakly: a hook may refer to the model, which must not be kept alive.
    """

    def __init__(self, model: PreTrainedModel, profile: Profile, before: _Watch | None) -> None:
        built, modules = profile.findings.modules, list(every_module(model))
        self.profile = weakref.ref(profile)
        self.edits = list(built.edits(model)) if built else []
        self.misnumbered = built is not None and built.has_misnumbered_layers(model)
        self._watched: list[tuple[Ref, tuple[str, ...]]] = [
            (weakref.ref(module), tuple(built.attributes.get(general_path(path), ())))
            for path, module in modules
            if built and general_path(path) in built.homes
        ]
        self._code_ids = [(id(type(module).forward), id(vars(module).get("forward"))) for _, module in modules]
        self.is_verified: bool = not self.edits or (
            before is not None
            and before.is_verified
            and (before.edits, before._code_ids) == (self.edits, self._code_ids)
        )
        self._parents: list[Ref] = [weakref.ref(module) for _, module in modules if module._modules]
        self._owners: list[Ref] = [weakref.ref(module) for _, module in modules if module._parameters]
        self._adapted: list[Ref] = [weakref.ref(module) for _, module in modules if _ADAPTER_STATE[0] in vars(module)]

        # The head has no part in keys and values.
        weights = [(name, weight) for name, weight in model.base_model.named_parameters() if _is_plain(weight)]
        counted = [(name, weight) for name, weight in weights if not getattr(weight, "is_inference", bool)()]
        self._counted: list[Ref] = [weakref.ref(weight) for _, weight in counted]
        self._located: list[Ref] = [weakref.ref(weight) for _, weight in weights]
        trained = [weight for _, weight in weights if weight.requires_grad and weight.dim() == 2]
        self._last_trained: Ref | None = weakref.ref(trained[-1]) if trained else None

        self.marks = self.read_marks(model)
        settings = dict(config_settings(model.config))
        inside = list(every_module(model.base_model))[1:]
        inside_ids = {id(module) for _, module in inside}
        attributes = [
            [vars(ref()).get(name) for name in names]
            for ref, names in self._watched
            if names and id(ref()) in inside_ids
        ]
        paths = [path for path, _ in inside if path.rpartition(".")[2].isdigit()]
        settings["structure"] = checksum([paths, attributes, self.misnumbered])
        if self._adapted:
            settings["adapter"] = checksum(self._adapter_states())
        self.fingerprint: ModelFingerprint = ModelFingerprint(
            str(versions.transformers),
            settings,
            *sample_weights(weights),
            owner=before.fingerprint.owner if before else secrets.randbits(62) + 1,
            writes=hash(tuple(weight._version for _, weight in counted)),
        )

    def read_marks(self, model: PreTrainedModel) -> list[object] | None:
        """None if a module or a weight is gone."""
        try:
            marks: list[object] = [id(child) for ref in self._parents for child in ref()._modules.values()]
            marks += [id(weight) for ref in self._owners for weight in ref()._parameters.values()]
            marks += [ref()._version for ref in self._counted]
            marks += [ref().data_ptr() for ref in self._located]
            for ref, names in self._watched:
                module = ref()
                own = module.__dict__
                marks += (id(type(module).forward), id(own.get("forward")))
                marks += [value if type(value) in _SCALARS else id(value) for value in map(own.get, names)]
            if self._adapted:
                marks += self._adapter_states()
            last = self._last_trained() if self._last_trained else None
        except AttributeError:
            return None
        # An optimizer that writes through `.data` leaves no count. Reading a value would make inference wait for a GPU.
        if last is not None and (model.training or not last.is_cuda) and not is_exporting():
            marks.append(last.data[-1, :8].tolist())
        return marks

    def _adapter_states(self) -> list[object]:
        states = (map(ref().__dict__.get, _ADAPTER_STATE) for ref in self._adapted)
        return [(tuple(active), disabled, dict(scaling or {})) for active, disabled, scaling in states]


_SCALARS = frozenset({bool, int, float, str, type(None)})
_on_trial: ContextVar[nn.Module | None] = ContextVar("on_trial", default=None)
_watches: weakref.WeakKeyDictionary[nn.Module, _Watch] = weakref.WeakKeyDictionary()


def _is_plain(weight: nn.Parameter) -> bool:
    """Offloaded, sharded and packed weights have no values that can be read in place."""
    is_dense = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_dense and weight.device.type != "meta" and weight.element_size() > 1
