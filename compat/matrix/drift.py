"""Comparing what `same_everywhere` recorded in each cell."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .results import CellResult

_Entry = tuple[CellResult, dict[str, Any]]


class Drift(NamedTuple):
    test: str
    before: CellResult
    after: CellResult
    """The first cell, in the order of releases, that differs from the one before."""
    difference: str


class Comparison(NamedTuple):
    drifts: list[Drift]
    outliers: list[CellResult]
    """The cells that differ from most."""
    compared: int
    """The values that at least two cells recorded."""


def compare(results: list[CellResult]) -> Comparison:
    recorded: dict[str, list[_Entry]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.cell.order):
        for file in sorted(result.values.glob("*.json")):
            record = json.loads(file.read_bytes())
            recorded[record["test"]].append((result, record))
    drifts: list[Drift] = []
    outliers: list[CellResult] = []
    for test, entries in sorted(recorded.items()):
        # Each is held against the first of its group, so that small steps cannot add up unseen.
        groups: list[list[_Entry]] = []
        previous: list[_Entry] | None = None
        for result, record in entries:
            candidates = [previous, *groups] if previous else []
            group = next((group for group in candidates if not _difference(group[0][1], record)), None)
            if group is None:
                groups.append(group := [])
            if previous is not None and group is not previous:
                drifts.append(Drift(test, previous[-1][0], result, _difference(previous[0][1], record) or ""))
            group.append((result, record))
            previous = group
        usual = max(groups, key=lambda group: sum(not result.cell.optional for result, _ in group))
        outliers += [result for group in groups if group is not usual for result, _ in group]
    return Comparison(drifts, outliers, sum(len(entries) > 1 for entries in recorded.values()))


def _difference(expected: dict[str, Any], actual: dict[str, Any]) -> str | None:
    return next(_differences(expected["value"], actual["value"], "", actual["tolerance"]), None)


def _differences(expected: object, actual: object, path: str, tolerance: float) -> Iterator[str]:
    where = f"at {path}, " if path else ""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        for key in expected:
            if key == "items":  # an array's or a mapping's, and `path` already says which
                yield from _differences(expected[key], actual[key], path, tolerance)
            else:
                yield from _differences(expected[key], actual[key], f"{path}.{key}".lstrip("."), tolerance)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        if _are_floats(expected) and _are_floats(actual):
            yield from _float_differences(expected, actual, where, tolerance)
        elif expected != actual:
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from _differences(*pair, f"{path}[{index}]", tolerance)
    elif isinstance(expected, float) and isinstance(actual, float):
        yield from _float_differences([expected], [actual], where, tolerance)
    elif expected != actual:
        yield f"{where}{_brief(expected)} became {_brief(actual)}"


def _are_floats(values: list[Any]) -> bool:
    return all(isinstance(value, float) for value in values)


def _float_differences(expected: list[float], actual: list[float], where: str, tolerance: float) -> Iterator[str]:
    # Masks write the dtype's lowest value for minus infinity. As a scale it would hide every difference.
    scale = max((abs(value) for value in expected if abs(value) < 1e30), default=0.0)
    pairs = [(a, b) for a, b in zip(expected, actual, strict=True) if a != b and not (math.isnan(a) and math.isnan(b))]
    gaps = [(abs(a - b) if math.isfinite(a - b) else math.inf, a, b) for a, b in pairs]
    if gaps and max(gaps)[0] > tolerance * scale:
        _, a, b = max(gaps)
        yield f"{where}{a:.6g} became {b:.6g}, where the largest is {scale:.3g}"


def _brief(value: object) -> str:
    text = repr(value.get("items", value) if isinstance(value, dict) else value)
    return text if len(text) <= 60 else text[:57] + "..."
