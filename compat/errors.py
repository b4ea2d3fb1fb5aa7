"""The exceptions that compat raises."""

from __future__ import annotations

from typing import Iterable


class CompatError(Exception):
    """The base of compat's own errors."""


class InputError(CompatError, ValueError):
    """An argument is wrong. Nothing was changed, so the call can be repeated."""


class UnsupportedError(CompatError):
    """This release or this model cannot do what was asked."""


class NotFoundError(InputError, OSError):
    """A checkpoint, file or folder does not exist. Upstream raises an `OSError` for that."""


class UnsafePickleError(InputError, UnsupportedError):
    """This torch cannot read a pickle safely, and no argument says that the file is trusted."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end a message with: the nearest known word, or all of them."""
    import difflib

    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
