"""What the commands of `compat matrix` do. `list` must start fast, so what it does not need is imported lazily."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path

from ..errors import InputError
from ..matrix.cells import Matrix
from ..matrix.planning import read_matrix
from ..matrix.selecting import only, shard
lazy from ..matrix import reports, scaffolding
lazy from ..matrix.results import CellResult, load_result
lazy from ..matrix.running import run_matrix
lazy from ..matrix.tables import print_table, progress
lazy from ..matrix.verdict import judge
lazy from .bisect import run as run_bisect

_OUTPUT = Path(".nox", "matrix")
_MAX_GITHUB_JOBS = 256


def init_command(arguments: Namespace) -> int:
    files = {Path("matrix.yaml"): scaffolding.matrix_text(Path()), Path("noxfile.py"): scaffolding.NOXFILE}
    if arguments.github:
        files[scaffolding.WORKFLOW_PATH] = scaffolding.workflow_text()
    for file, text in files.items():
        if scaffolding.write_new(file, text):
            print(f"Wrote {file}")
        else:
            print(f"Kept {file}, which exists")
            if file.name == "noxfile.py" and b"add_sessions" not in file.read_bytes():
                print(f"For the cells to be nox sessions too, add this to it:\n\n{text}")
    if arguments.github and scaffolding.own_source() is None:
        print(f"Set the repository variable {scaffolding.SOURCE_VARIABLE} to git+https://HOST/PATH@COMMIT of compat.")
    print("Next: compat matrix list")
    return 0


def _selected(arguments: Namespace) -> Matrix:
    matrix = read_matrix(arguments.file)
    cells = only(matrix.cells, arguments.only) if arguments.only else matrix.cells
    return matrix._replace(cells=shard(cells, arguments.shard) if arguments.shard else cells)


def list_command(arguments: Namespace) -> int:
    cells = _selected(arguments).cells
    if arguments.json:
        print(json.dumps([{"id": cell.id, **cell._asdict()} for cell in cells], indent=2))
    elif arguments.github:
        jobs = [{"id": cell.id, "python": cell.python, "os": runner} for cell in cells for runner in cell.os]
        if len(jobs) > _MAX_GITHUB_JOBS:
            raise InputError(
                f"These are {len(jobs)} jobs, and GitHub runs at most {_MAX_GITHUB_JOBS}. Pick fewer cells."
            )
        print(json.dumps({"include": jobs}))
    else:
        notes = ["; ".join(filter(None, ("optional" * cell.optional, cell.why))) for cell in cells]
        rows = [[cell.transformers, cell.torch, cell.python, note] for cell, note in zip(cells, notes, strict=True)]
        print_table(("transformers", "torch", "Python", "Note"), rows)
        print(f"Cells: {len(cells)}. Builds of torch: {len({(cell.torch, cell.python) for cell in cells})}.")
    return 0


def run_command(arguments: Namespace) -> int:
    matrix = _selected(arguments)
    if not matrix.cells:
        print(f"Shard {arguments.shard} has no cells.", file=sys.stderr)
        return 0
    output = Path(arguments.output or Path(matrix.folder, _OUTPUT))
    cores = os.process_cpu_count() or 1
    with progress(len(matrix.cells)) as watch:
        matrix = matrix._replace(run=(*matrix.run, *arguments.rest))
        results = run_matrix(matrix, output, min(arguments.jobs or cores, len(matrix.cells)), watch)
    return _report(results, output, arguments.json)


def report_command(arguments: Namespace) -> int:
    results: list[CellResult] = []
    for folder in arguments.folders:
        found = [load_result(file.parent) for file in sorted(Path(folder).rglob("transformers-*/result.json"))]
        if not found:
            raise InputError(f"{folder} holds no result of `compat matrix run`.")
        results += filter(None, found)
    results.sort(key=lambda result: result.cell.order)
    return _report(results, Path(arguments.output or _OUTPUT), arguments.json)


def _report(results: list[CellResult], output: Path, as_json: bool) -> int:
    verdict = judge(results)
    reports.write_reports(verdict, output)
    print(f"Reports and logs: {output}", file=sys.stderr)
    if as_json:
        print(reports.as_json(verdict))
    else:
        reports.print_report(verdict)
    return 0 if verdict.ok else 1


def bisect_command(arguments: Namespace) -> int:
    return run_bisect(arguments)
