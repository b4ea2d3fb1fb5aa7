"""Some of a matrix's cells."""

import re
from collections.abc import Sequence

from ..errors import InputError, suggestion
from .cells import Cell


def only(cells: Sequence[Cell], names: Sequence[str]) -> tuple[Cell, ...]:
    """Each name, or several with commas, is an ID, a release or a minor of transformers, or "latest"."""
    released = [cell.transformers for cell in sorted(cells, key=lambda cell: cell.order) if not cell.is_git]
    chosen = set()
    for name in ",".join(names).replace(",", " ").split():
        wanted = released[-1] if name == "latest" and released else re.sub(r"^v(?=\d)", "", name)
        fitting = {cell for cell in cells if wanted in (cell.id, cell.transformers, cell.minor)}
        if not fitting:
            known = [cell.id if name.startswith("t") else cell.transformers for cell in cells]
            raise InputError(f"No cell is {name!r}. {suggestion(name, set(known))}")
        chosen |= fitting
    if not chosen:
        raise InputError("--only names no cell.")
    return tuple(cell for cell in cells if cell in chosen)


def shard(cells: Sequence[Cell], text: str) -> tuple[Cell, ...]:
    """Part I of N, counted from 1. Cells that share a torch stay together, so that a runner downloads few."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard must be I/N with I from 1 to N, such as 2/4, not {text!r}.")
    index, count = int(match[1]), int(match[2])
    ordered = sorted(cells, key=lambda cell: (cell.release("torch"), cell.order))
    part = ordered[(index - 1) * len(cells) // count : index * len(cells) // count]
    return tuple(cell for cell in cells if cell in part)
