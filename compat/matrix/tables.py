"""Tables and progress on the console."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
lazy from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from .results import CellResult

# A pipe has no width, and a version that is cut or wrapped cannot be searched for.
_PIPE_WIDTH = 1000


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, no_wrap=column is not columns[-1], overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


@contextmanager
def progress(total: int) -> Iterator[Callable[[CellResult], None]]:
    """On standard error: a line for each step of a cell, and on a terminal a spinner for each that is at work."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    tasks: dict[str, TaskID] = {}
    finished: list[CellResult] = []
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as board:

        def watch(result: CellResult) -> None:
            name = result.cell.id
            if name not in tasks:
                tasks[name] = board.add_task(name)
            line = f"{name}: {result.status.value}"
            board.update(tasks[name], description=line, visible=not result.status.is_final)
            if result.status.is_final:
                finished.append(result)
                console.print(f"[{len(finished)}/{total}] {line} in {result.seconds:.0f} s")
            elif not console.is_terminal:
                console.print(line)

        yield watch
