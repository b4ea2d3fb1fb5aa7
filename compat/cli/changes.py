"""`compat changes A B`: what differs between two releases."""

from __future__ import annotations

import argparse
import json
import textwrap
from dataclasses import asdict
from typing import Iterable

from packaging.version import Version

from ..changes.names import Move, moves
from ..changes.record import Change
from ..changes.records import changes_between
from ..changes.releases import named_release, recorded_releases


def add_to(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("changes", help="show what changed between two releases, silent changes first")
    parser.add_argument("source", metavar="FROM", help="a release such as 4.46 or 4.46.1, or latest")
    parser.add_argument("target", metavar="TO", help="a later or an earlier one")
    parser.add_argument("--package", choices=("transformers", "torch"), default="transformers")
    parser.add_argument("--all-names", action="store_true", help="list every name, not only those of the top level")
    parser.add_argument("--json", action="store_true", help="print the changes and all names as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    package = arguments.package
    source, target = (named_release(text, package) for text in (arguments.source, arguments.target))
    if arguments.json:
        changes = [asdict(change) for change in changes_between(source, target, package)]
        names = [move._asdict() for move in moves(source, target)] if package == "transformers" else []
        print(json.dumps({"from": str(source), "to": str(target), "changes": changes, "names": names}, indent=2))
    else:
        print(report(source, target, package, arguments.all_names))
    return 0


def report(source: Version, target: Version, package: str = "transformers", all_names: bool = False) -> str:
    changes = changes_between(source, target, package)
    sections = {
        "Silent changes, which can give a wrong result with no exception": [
            _entry(change, target) for change in changes if change.silent
        ],
        "Other changes": [_entry(change, target) for change in changes if not change.silent],
        **(_name_sections(moves(source, target), all_names) if package == "transformers" else {}),
    }
    parts = ["\n".join([title, *lines]) for title, lines in sections.items() if lines]
    newest = recorded_releases(package)[-1]
    beyond = [f"The records end at {newest}. Later changes are not shown."] if max(source, target) > newest else []
    return "\n\n".join([f"{package} {source} to {target}", *(parts or ["No change is recorded."]), *beyond])


def _entry(change: Change, target: Version) -> str:
    before, after = (change.old, change.new) if change.holds_on(target) else (change.new, change.old)
    lines = [_wrapped(text, "    ") for text in (f"Was: {before}", f"Now: {after}", f"Use: {change.use}")]
    return "\n".join([f"  {change.id} ({change.releases})", *lines])


def _name_sections(found: list[Move], all_names: bool) -> dict[str, list[str]]:
    shown = [move for move in found if all_names or "" in move.left]
    hidden = len(found) - len(shown)
    return {
        "Names that moved; compat.transformers finds them": [
            f"  {move.name}: {_paths(move.left)} -> {_paths(move.homes)}" for move in shown if move.homes
        ],
        "Names that are absent; importing one from compat.transformers gives it, or says what to use": list(
            filter(None, [_wrapped(", ".join(move.name for move in shown if not move.homes), "  ")])
        ),
        "Names inside modules": [f"  {hidden} more moved or are absent; see --all-names."] if hidden else [],
    }


def _paths(modules: Iterable[str]) -> str:
    return ", ".join(f"transformers.{module}".rstrip(".") for module in modules)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
