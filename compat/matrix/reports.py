"""A verdict as a table, and as JSON, JUnit and Markdown."""

import json
import os
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..changes.records import changes_between
from ..changes.releases import recorded_releases
from .drift import Drift
from .results import CellResult, Status
from .tables import print_table
from .verdict import Verdict, as_runs

_COLUMNS = ("transformers", "torch", "Python", "Result", "Time", "Note")
_LOG_TAIL = 4000


def _row(result: CellResult) -> list[str]:
    cell = result.cell
    status = result.status.value + " (optional)" * (cell.optional and result.status is not Status.PASSED)
    return [cell.transformers, cell.torch, cell.python, status, f"{result.seconds:.0f} s", result.note]


def print_report(verdict: Verdict) -> None:
    print_table(_COLUMNS, [_row(result) for result in verdict.results])
    for result in verdict.results:
        if result.status in (Status.FAILED, Status.NOT_INSTALLED):
            print(f"Log of {result.cell.id}: {os.path.relpath(result.log)}")
    print(*_findings(verdict), sep="\n")


def _findings(verdict: Verdict) -> list[str]:
    lines = [_drift(drift) for drift in verdict.drifts]
    if verdict.compared and not verdict.drifts:
        lines.append(f"Values compared across cells: {verdict.compared}, all the same.")
    if verdict.specifier is None:
        return [*lines, "Supported: no release passed."]
    untried = f"Not tried in that range: {as_runs(verdict.untried)}." if verdict.untried else "All of these were tried."
    return [*lines, f"Supported: transformers{verdict.specifier}", untried]


def _drift(drift: Drift) -> str:
    before, after = drift.before.cell, drift.after.cell
    package = next((name for name in ("transformers", "torch") if getattr(before, name) != getattr(after, name)), None)
    if package is None:
        return f"Drift between {drift.before.folder} and {drift.after.folder} in {drift.test}: {drift.difference}."
    torch = (
        f" (and torch {after.torch}, from {before.torch})" if package != "torch" and before.torch != after.torch else ""
    )
    last = recorded_releases(package)[-1]
    changes = changes_between(before.release(package), min(after.release(package), last), package)
    silent = ", ".join(change.id for change in changes if change.silent)
    return (
        f"Drift at {package} {getattr(after, package)}, from {getattr(before, package)}{torch}, in {drift.test}: "
        f"{drift.difference}." + (f" Silent changes in between: {silent}." if silent else "")
    )


def as_json(verdict: Verdict) -> str:
    def cell(result: CellResult) -> dict[str, Any]:
        own = {"status": result.status.value, "seconds": round(result.seconds, 1), "note": result.note}
        where = {"exit_code": result.exit_code, "installed": result.installed, "log": str(result.log)}
        return {"id": result.cell.id, **result.cell._asdict(), **own, **where}

    drifts = [
        {"test": each.test, "before": each.before.cell.id, "after": each.after.cell.id, "difference": each.difference}
        for each in verdict.drifts
    ]
    report = {"ok": verdict.ok, "supported": verdict.specifier, "not_tried": list(map(str, verdict.untried))}
    return json.dumps({**report, "cells": list(map(cell, verdict.results)), "drifts": drifts}, indent=2)


def as_markdown(verdict: Verdict) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *(map(plain, _row(result)) for result in verdict.results)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([table, *map(plain, _findings(verdict))]) + "\n"


def as_junit(verdict: Verdict) -> str:
    """A cell that could not be installed is an error, and an optional one that did not pass is skipped."""
    suite = ElementTree.Element("testsuite", name="compat matrix", tests=str(len(verdict.results)))
    for result in verdict.results:
        case = ElementTree.SubElement(suite, "testcase", classname="matrix", name=result.cell.id)
        case.set("time", f"{result.seconds:.1f}")
        if result.status is not Status.PASSED:
            kind = "failure" if result.status in (Status.FAILED, Status.DRIFTED) else "error"
            message = _xml_text(f"{result.status.value}: {result.note}".strip(": "))
            problem = ElementTree.SubElement(case, "skipped" if result.cell.optional else kind, message=message)
            drifts = "\n".join(
                _drift(each) for each in verdict.drifts if result.folder in (each.before.folder, each.after.folder)
            )
            log = result.log.read_bytes()[-_LOG_TAIL:].decode(errors="replace") if result.log.is_file() else ""
            problem.text = _xml_text(drifts if result.status is Status.DRIFTED else log)
    for attribute, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{kind}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return ElementTree.tostring(root, encoding="unicode")


def _xml_text(text: str) -> str:
    """XML cannot hold most control characters, such as those of colours."""
    return re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)


def write_reports(verdict: Verdict, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in (("results.json", as_json), ("junit.xml", as_junit), ("summary.md", as_markdown)):
        (folder / name).write_text(write(verdict), encoding="utf-8")
