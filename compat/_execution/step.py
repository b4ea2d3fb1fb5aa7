"""One step: new tokens after those that came before. What goes into the executor, and what comes out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Mapping, NamedTuple, Protocol

from torch import Tensor, nn

from .._kv.media import Media
from .._kv.past import Past
from .._kv.tokens import Tokens
from .._model.fixes import ModelFixes
from .._model.rope import RopeSwitch
from .outputs import CallOutput
from .route import InputFacts, Route, Stepping

if TYPE_CHECKING:
    from transformers import PreTrainedModel

IGNORED_LABEL = -100


class ProbedLater(Protocol):
    """What is probed only when a call first needs it."""

    length_threshold: int | None  # past this width, a setting acts that a twin's few tokens do not reach

    def long_route(self) -> Route: ...

    def input_facts(self, past: Past, new: Tokens, media: Media | None) -> InputFacts: ...


class Job(NamedTuple):
    """What stays the same from step to step."""

    model: nn.Module  # as the caller gave it, with its wrappers
    inner: PreTrainedModel  # the caller's model without them
    route: Route
    options: Mapping[str, object] = {}  # upstream's own keywords, passed on as they are
    hidden_states: bool = False
    attentions: bool = False
    use_cache: bool = True
    rollback: bool = False  # keep every token, where the model's own cache would not
    width_limit: int | None = None  # the most columns, padding included, that the model takes in one piece
    rope_switch: RopeSwitch | None = None
    warn_slow: Callable[[str], None] = lambda reason: None
    needs_clone: bool = False  # a call would leave state on the model, so each runs on a shallow clone
    probes: ProbedLater | None = None  # None on a twin
    fixes: ModelFixes = ModelFixes()
    edit: str | None = None  # how the model differs from its twin, so that no cache of it is proven right
    misnumbered: bool = False  # its layers would not each get a place in a cache

    def takes_single_tokens(self, past: Past) -> bool:
        stepping = self.route.stepping
        is_stepwise = stepping is Stepping.REPLAY or (stepping is Stepping.STEPS and past.state is not None)
        return self.use_cache and is_stepwise


class StepRequest(NamedTuple):
    new: Tokens
    labels: Tensor | None = None
    logits_to_keep: int = 0  # only this many of the last logits are needed; 0 for all
    media: Media | None = None
    past_regime: int | None = None  # the RoPE regime of the past's keys; None if it follows from their length
    donated: bool = False  # the past's list of layers may be emptied


class StepResult(NamedTuple):
    output: CallOutput
    past: Past
    route: Route  # the one that was taken
    rope_regime: int = 0  # that of the new past's keys
