"""What the parts of an unknown cache are, found by filling it with other batches and lengths."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from .._execution.model_call import call, prepared
from .._execution.route import Route
from .._execution.stepping import inputs_for
from .._kv import trees
from .._kv.state import OpaqueState, TensorAxes, write_state
from .._kv.tokens import Tokens
from .trials import PREFIX, ROWS, WIDTH, ProbeHarness, ProbeMismatch


def find_cache_axes(harness: ProbeHarness, route: Route, written: set[trees.Role]) -> dict[trees.Role, TensorAxes]:
    """A role whose axes could not be determined is left out."""

    def leaves(rows: int, width: int) -> dict[trees.Role, list[Any]]:
        state = harness.feed(route, harness.start(rows), harness.ids[:rows, :width]).past.state
        assert isinstance(state, OpaqueState)
        by_role = defaultdict(list)
        for role, leaf in trees.leaves(state.native):
            by_role[role].append(leaf)
        return by_role

    # Three tokens still fit in the twin's window.
    base, fewer_rows, longer, long = leaves(ROWS, 2), leaves(ROWS - 1, 2), leaves(ROWS, 3), leaves(ROWS, WIDTH)
    axes = {}
    for role, parts in base.items():
        others = (fewer_rows[role], longer[role], long[role])
        if all(len(other) == len(parts) for other in others):
            found = {_axes_of(*same, route.signature.seq2seq, role in written) for same in zip(parts, *others)}
            if len(found) == 1 and None not in found:
                axes[role] = found.pop()
    return {role: role_axes for role, role_axes in axes.items() if role_axes is not None}


def _axes_of(base: Any, fewer_rows: Any, longer: Any, long: Any, seq2seq: bool, is_written: bool) -> TensorAxes | None:
    if not getattr(base, "shape", ()):
        counts_rows, counts_tokens = (base, fewer_rows) == (ROWS, ROWS - 1), (base, longer, long) == (2, 3, WIDTH)
        if base != fewer_rows and not (counts_rows and isinstance(base, int)):
            return None
        return TensorAxes(
            0 if counts_rows else None, 0 if counts_tokens else None, bool(base == longer == long), is_written
        )
    batch_axes = [axis for axis, sizes in enumerate(zip(base.shape, fewer_rows.shape)) if sizes[0] != sizes[1]]
    if batch_axes[1:] or any(base.shape[axis] != ROWS for axis in batch_axes):
        return None
    length_axis = next((axis for axis, sizes in enumerate(zip(base.shape, longer.shape)) if sizes == (2, 3)), None)
    # A decoder's tensor that looks fixed may only be waiting for more tokens, as compressed keys do.
    is_fixed = seq2seq and base.shape == long.shape and torch.allclose(base, long, atol=1e-5)
    return TensorAxes(batch_axes[0] if batch_axes else None, length_axis, is_fixed, is_written)


def watch_calls(harness: ProbeHarness, route: Route) -> tuple[set[trees.Role], bool]:
    """The roles whose tensors the model writes into, and whether it puts new tensors in the cache that it gets."""
    written, is_replaced = set(), False
    for start, count in ((PREFIX, 1), (2, 1), (2, 3)):
        past = harness.feed(route, harness.start(), harness.ids[:, :start]).past
        if past.state is None:
            raise ProbeMismatch("returned no cache")
        native = write_state(past.state.map(torch.clone), route.layout)
        before = [(role, leaf, leaf._version, leaf.clone()) for role, leaf in trees.leaves(native) if role[2] >= 0]
        job, new = prepared(harness.job(route)), Tokens.of({"input_ids": harness.ids[:, start : start + count]})
        try:
            call(job, inputs_for(job, past.tokens.join(new), new), native, past.source)
        except Exception:  # a model may refuse a short prefix or several tokens, and is then never given them
            if start == PREFIX:
                raise
        written |= {role for role, leaf, version, value in before if _is_changed(leaf, version, value)}
        is_replaced |= [id(tensor) for tensor in trees.tensors(native)] != [id(leaf) for _, leaf, _, _ in before]
    return written, is_replaced


def _is_changed(tensor: Tensor, version: int, value: Tensor) -> bool:
    return tensor._version != version or not torch.equal(tensor, value)
