"""`call`, and the renames that the records describe."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from .._model.signatures import Signature
from .._probes.loader import loader
from .._probes.versions import has_change, versions
from ..changes.keywords import INTERCHANGEABLE
from ..changes.record import Change
from ..changes.records import CHANGES
from ..errors import InputError, UnsupportedError, suggestion
from .layers import fit_layer_arguments
from .target import Target, target_of
from .training import fit_training_arguments

T = TypeVar("T")


_RETIRED = {name: change for change in CHANGES.values() for name in change.retired}
# A `forward` that names none of these would ignore them. Elsewhere `**kwargs` may well read them.
_NAMED_BY_FORWARD = ("cache", "logits_to_keep")
_LOADING = ("from_pretrained", "from_config", "_from_config", "pipeline", "push_to_hub", "save_pretrained")


def call(function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    """Call a function, class or module, with each keyword in the spelling that it takes on this release.

    Args:
        function: What to call.
        *args: Passed on as they are.
        **kwargs: In the spelling of any release.

    Returns:
        What `function` returns.

    Raises:
        InputError: A keyword is unknown, or two spellings of one have different values.
        UnsupportedError: A keyword's effect cannot be kept on this release.
    """
    return function(*args, **fitted_keywords(function, args, kwargs))


def fitted_keywords(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    target = target_of(function)
    signature = target.signature
    keywords = _respelled(kwargs, target)
    if "warmup_steps" in signature.keywords:
        fit_training_arguments(keywords, signature, function)
    elif not target.is_generating:
        fit_layer_arguments(keywords, args, target)
    for name in [name for name in keywords if name not in signature.keywords]:
        if _is_dispensable(name, keywords[name], target):
            del keywords[name]
    return keywords


def _respelled(given: dict[str, Any], target: Target) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for name, value in given.items():
        own = _own_spelling(name, target) if name in INTERCHANGEABLE else name
        earlier = keywords.get(own)
        if earlier is not None and value is not None and earlier is not value and not _equal(earlier, value):
            raise InputError(f"{sources[own]} and {name} are one keyword, but were given different values.")
        if earlier is None:
            keywords[own], sources[own] = value, name
    return keywords


def _equal(one: object, other: object) -> bool:
    return isinstance(one, (str, int, float, dict)) and one == other


def _own_spelling(name: str, target: Target) -> str:
    spellings, signature = INTERCHANGEABLE[name], target.signature
    if _is_loading(signature) and spellings[0] in ("dtype", "token"):
        return (loader().dtype_keyword if spellings[0] == "dtype" else loader().token_keyword) or name
    # An override that names one spelling would not pass another on in its place.
    return next((spelling for level in signature.levels for spelling in spellings if spelling in level), name)


def _is_loading(signature: Signature) -> bool:
    is_config = "Config" in signature.name and signature.is_open
    return signature.is_upstream and (is_config or signature.name.rpartition(".")[2] in _LOADING)


def _is_dispensable(name: str, value: object, target: Target) -> bool:
    """For a keyword that the signature does not name: whether to leave it out. Raises if its effect would be lost."""
    signature = target.signature
    if signature.is_open and not signature.is_upstream:
        return False
    if name in _RETIRED:
        change = _RETIRED[name]
        is_kept = any(value is kept or _equal(value, kept) for kept in change.retired[name])
        if is_kept and (value is None or value is False or has_change(change)):
            return True
        raise _refusal(signature, name, change)
    newest = INTERCHANGEABLE.get(name, ("",))[0]
    is_lost = not signature.is_open or (newest in _NAMED_BY_FORWARD and target.owner is not None)
    if _is_loading(signature) and newest in ("dtype", "token"):
        is_lost = loader().dtype_keyword is None if newest == "dtype" else not loader().takes_token
    if not is_lost:
        return False
    if not newest:
        raise InputError(
            f"{signature.name} takes no keyword {name!r} with {versions}. {suggestion(name, signature.keywords)}"
        )
    if value is None or value is False or (newest == "logits_to_keep" and _equal(value, 0)):
        return True
    raise _refusal(signature, name)


def _refusal(signature: Signature, name: str, change: Change | None = None) -> UnsupportedError:
    reason = f"{change}" if change else "It takes none of " + ", ".join(INTERCHANGEABLE[name]) + "."
    return UnsupportedError(f"{signature.name} cannot keep the effect of {name}= with {versions}. {reason}")
