"""Tests of the change records. Each runs plain upstream code, and says which form it met."""

from importlib import import_module

import pytest
import tiny
import torch
from packaging.version import Version

from compat.changes.records import CHANGES

_INSTALLED = {"transformers": tiny.RELEASE, "torch": Version(Version(torch.__version__).base_version)}


def shows(change_id, undone_by=None):
    """The function returns whether it met the new form, or a pair: whether it met the old, and whether the new.

    `undone_by` is a later record that brings the old form back.
    """
    change = CHANGES[change_id]
    release = _INSTALLED[change.package]

    def decorate(observe):
        @pytest.mark.skipif(not change.applies_to(release), reason=f"both forms are later than {release}")
        def test(tmp_path):
            seen = observe(tmp_path) if observe.__code__.co_argcount else observe()
            expected = change.holds_on(release) and not (undone_by and CHANGES[undone_by].holds_on(release))
            assert seen == ((not expected, expected) if isinstance(seen, tuple) else expected), str(change)

        return test

    return decorate


def works(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (TypeError, ValueError, AttributeError, ImportError, LookupError, RuntimeError, OSError, AssertionError):
        return False
    return True


def has(module, *names):
    path = f"transformers.{module}".rstrip(".")
    return works(import_module, path) and all(hasattr(import_module(path), name) for name in names)


def same(actual, expected):
    return actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-4)
