"""What `forward` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from .._cache.kvcache import KVCache
from .._execution.outputs import CallOutput
from .._execution.step import Job, StepRequest, StepResult
from .._kv.tokens import last_real_columns
from .._model.wrappers import is_headless
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class ForwardOutput:
    """What `forward` returns. Each tensor has a row for every new token; the rows of padding mean nothing.

    `logits` and `cache` are typed for a causal model with a head, so that typical code needs no check for None.

    Attributes:
        logits: None if the model has no head.
        last_hidden_state: The output of a model that has no head.
        cache: All the tokens so far. None if the model is not causal.
        loss: Present if `labels` were given.
        hidden_states: Present with `output_hidden_states=True`.
        attentions: Present with `output_attentions=True`.
        native: Upstream's own output of the last call that compat made.
    """

    __slots__ = ("_mask", "attentions", "cache", "hidden_states", "last_hidden_state", "logits", "loss", "native")

    logits: Tensor
    last_hidden_state: Tensor | None
    cache: KVCache
    loss: Tensor | None
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None
    native: Any
    _mask: Tensor | None

    @property
    def last_logits(self) -> Tensor:
        """The logits of each row's last real token, as [batch, vocabulary].

        Raises:
            InputError: A row has no real token among those that have logits.
            UnsupportedError: The model gives no logits for each token.
        """
        return last_real_logits(self.logits, self._mask)

    def __repr__(self) -> str:
        name = "last_hidden_state" if self.logits is None else "logits"
        main = getattr(self, name)
        return f"ForwardOutput({name}={None if main is None else list(main.shape)}, cache={self.cache})"


def make_output(step: StepResult, job: Job, request: StepRequest) -> ForwardOutput:
    """Without its cache."""
    result, model_name = step.output, type(job.inner).__name__
    for name, asked in (("hidden_states", job.hidden_states), ("attentions", job.attentions)):
        if asked and getattr(result, name) is None:
            raise UnsupportedError(f"{model_name} gave no {name} with {versions}. Call without output_{name}.")
    name, count = main_name(result, job.inner), request.logits_to_keep
    main = result.main[:, -count:] if count and result.main.dim() == 3 else result.main
    if name not in ("logits", "last_hidden_state") and request.new.padding > step.route.padding:
        raise UnsupportedError(f"{model_name} gives {name}, which compat cannot realign. Pad on the right.")
    output = ForwardOutput()
    output.logits = cast("Tensor", main if name == "logits" else None)
    output.last_hidden_state = main if name == "last_hidden_state" else None
    output.cache = cast("KVCache", None)
    output.loss = result.loss
    output.hidden_states = result.hidden_states if job.hidden_states else None
    output.attentions = result.attentions if job.attentions else None
    output.native = result.native
    output._mask = None if request.new.mask is None else request.new.mask.clone()
    return output


def main_name(output: CallOutput, model: PreTrainedModel) -> str:
    return output.main_name or ("last_hidden_state" if is_headless(model) else "logits")


def last_real_logits(logits: Tensor | None, mask: Tensor | None) -> Tensor:
    if logits is None or logits.dim() != 3:
        raise UnsupportedError("last_logits needs a model that gives logits for each token.")
    if mask is None:
        return logits[:, -1]
    last = last_real_columns(mask[:, -logits.shape[1] :].to(logits.device))
    if int(last.min()) < 0:
        raise InputError(f"Row {int(last.argmin())} has no real token among those that have logits.")
    return logits[torch.arange(len(logits), device=logits.device), last]
