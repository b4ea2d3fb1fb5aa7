"""The old arguments of `Trainer` and `TrainingArguments`."""

from __future__ import annotations

import sys
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Callable, Sequence

from ..._keywords.call import fitted_keywords
from ..code.calling import parameters
from ..external_code import Settings
from ..fixes import mark_used
from ..patching import Patches
from .callers import caller

if TYPE_CHECKING:
    from transformers import PreTrainedModel, Trainer

_CLASSES = {
    "transformers.training_args": "TrainingArguments",
    "transformers.training_args_seq2seq": "Seq2SeqTrainingArguments",
    "transformers.trainer": "Trainer",
    "transformers.trainer_seq2seq": "Seq2SeqTrainer",
}


def patch_training(patches: Patches, settings: Settings) -> None:
    """Each module is patched once it is imported, which takes seconds that most scripts need not spend."""

    def patch(module: ModuleType) -> None:
        patches.around(vars(module)[_CLASSES[module.__name__]], "__init__", partial(_construct, settings))

    class Watcher(MetaPathFinder):
        def find_spec(
            self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            spec: Any = PathFinder.find_spec(fullname, path) if fullname in _CLASSES else None
            if spec is not None:
                run = spec.loader.exec_module
                spec.loader.exec_module = lambda module: (run(module), patch(module))  # type: ignore[func-returns-value]
            return spec  # type: ignore[no-any-return]

    if "old-arguments" in settings.fixes:
        for name in _CLASSES.keys() & sys.modules.keys():
            patch(sys.modules[name])
        sys.meta_path.insert(0, watcher := Watcher())
        patches.callback(sys.meta_path.remove, watcher)


def _construct(
    settings: Settings, plain: Callable[..., None], instance: Trainer, *args: object, **kwargs: object
) -> None:
    if caller(settings) is None:
        return plain(instance, *args, **kwargs)
    fitted = fitted_keywords(MethodType(plain, instance), args, kwargs)
    plain(instance, *args, **fitted)
    for name in kwargs.keys() - fitted.keys():
        mark_used("old-arguments")
        if not hasattr(instance, name):  # scripts read their arguments back
            setattr(instance, name, kwargs[name])
    for hook in ("compute_loss", "training_step"):
        own = getattr(type(instance), hook, None)
        if own is not None and not parameters(own).keys() & {"num_items_in_batch", "kwargs"}:
            setattr(instance, hook, partial(_without_count, getattr(instance, hook), hook))
            # So that Trainer averages over accumulated steps itself, as it did.
            instance.model_accepts_loss_kwargs = False
    return None


def _without_count(
    method: Callable[..., Any], hook: str, model: PreTrainedModel, inputs: object, *args: object, **kwargs: object
) -> object:
    if "num_items_in_batch" in kwargs or (args and hook == "training_step"):
        mark_used("old-arguments")
    kwargs.pop("num_items_in_batch", None)
    return method(model, inputs, *(() if hook == "training_step" else args), **kwargs)
