"""Weights that old code shares: its head, and whatever its `__init__` assigns twice."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, Callable

import transformers
from torch import nn

from ..._kv.storage import storage_of
from ..external_code import ExternalCode, saved_by
from ..fixes import mark_used
from ..patching import Patches

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_Model: Any = object  # for type checkers, `super()` is upstream's model
# From 5.0 upstream ties what a mapping names. Before that it ties the head, and leaves the rest to the code.
_TIES_BY_MAPPING = hasattr(transformers.PreTrainedModel, "get_expanded_tied_weights_keys")


def _shared_names(model: PreTrainedModel) -> list[list[str]]:
    """By storage, because 4.x makes a new parameter of each one that is assigned while it loads."""
    names = defaultdict(list)
    for path, part in model.named_modules(remove_duplicate=False):  # torch 1.x always drops a repeated parameter
        for name, weight in part._parameters.items():
            if weight is not None:
                place = storage_of(weight)._cdata, weight.storage_offset(), weight.shape
                names[place].append(f"{path}.{name}".lstrip("."))
    return [group for group in names.values() if group[1:]]


def _mapping(model: PreTrainedModel) -> dict[str, str]:
    return {target: source for source, *targets in _shared_names(model) for target in targets}


def finish_building(model: PreTrainedModel) -> None:
    if not model._compat_code.may_need("tied-weights"):
        return
    if not _TIES_BY_MAPPING:
        model._compat_shared = _shared_names(model) if any(weight.is_meta for weight in model.parameters()) else []
    elif "all_tied_weights_keys" not in vars(model):
        mark_used("tied-weights")
        model.post_init()


def restore_sharing(model: PreTrainedModel) -> None:
    """From 4.51, loading replaces a weight under the one name that the checkpoint has for it."""
    awaited = vars(model).pop("_compat_awaited", ())
    for group in vars(model).pop("_compat_shared", ()):
        loaded = [name for name in group if name in awaited and not model.get_parameter(name).is_meta]
        for name in set(group) - set(loaded) if loaded else ():
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, model.get_parameter(loaded[0]))
            mark_used("tied-weights")


class _SavesShared(_Model):  # type: ignore[misc]
    _compat_code: ExternalCode

    def save_pretrained(self, *args: object, **kwargs: object) -> object:
        """Upstream saves shared weights only if this attribute names them."""
        with Patches() as patches:
            if not self._tied_weights_keys and not any(weight.is_meta for weight in self.parameters()):
                patches.set(self, "_tied_weights_keys", _mapping(self))
            return super().save_pretrained(*args, **kwargs)


class OldTying(_SavesShared):
    def _initialize_missing_keys(self, *args: object, **kwargs: object) -> object:
        """In 4.x this comes before loading, when only what the checkpoint will fill has no memory yet."""
        if vars(self).get("_compat_shared"):
            self._compat_awaited = {
                name for name, weight in self.named_parameters(remove_duplicate=False) if weight.is_meta
            }
        return super()._initialize_missing_keys(*args, **kwargs)


class OldTyingByMapping(_SavesShared):
    def init_weights(self) -> None:
        """Before `post_init` existed, `__init__` ended with this."""
        if "all_tied_weights_keys" in vars(self):
            super().init_weights()
        else:
            self.post_init()

    def get_expanded_tied_weights_keys(self, all_submodels: bool = False) -> dict[str, str]:
        """Tie as 4.x did, and report what is then shared."""
        if all_submodels or self._tied_weights_keys:
            return dict(super().get_expanded_tied_weights_keys(all_submodels=all_submodels))
        head = self.get_output_embeddings()
        is_old = self._compat_code.target.predates("tied-weights-dict", saved_by(self.config))
        if head is not None and getattr(self.config, "tie_word_embeddings", is_old) and is_old is not False:
            self._tie_or_clone_weights(head, self.get_input_embeddings())
        for part in self.modules():
            getattr(part, "_tie_weights", lambda: None)()
        tied = _mapping(self)
        if tied:
            mark_used("tied-weights")
        return tied

    def _tie_or_clone_weights(self, output_embeddings: nn.Module, input_embeddings: nn.Module) -> None:
        output_embeddings.weight = input_embeddings.weight


def tie_weights(own: Callable[..., None], model: PreTrainedModel, *args: object, **kwargs: object) -> None:
    """Wraps the external code's `tie_weights` that takes none of the arguments that upstream now passes."""
    if args or kwargs:
        super(OldTyingByMapping, model).tie_weights(*args, **kwargs)
    own(model)


MIXIN = OldTyingByMapping if _TIES_BY_MAPPING else OldTying
