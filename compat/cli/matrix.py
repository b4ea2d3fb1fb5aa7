"""The arguments of `compat matrix`. What each command does is in `matrix_commands`, which needs the extra."""

from __future__ import annotations

import argparse
from importlib import import_module
from importlib.util import find_spec

from .._probes.versions import require_python_for_matrix
from ..errors import UnsupportedError

_NEEDS = ("yaml", "rich", "nox", "uv", "python_discovery", "tomli_w")


def add_to(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("matrix", help="test a project on many releases of transformers and torch")
    parser.set_defaults(run=run)
    actions = parser.add_subparsers(dest="action", required=True)

    init = actions.add_parser("init", help="write matrix.yaml and a noxfile for this project; overwrites nothing")
    init.add_argument("--github", "--workflow", action="store_true", help="also write a GitHub Actions workflow")

    listing = actions.add_parser("list", help="show the cells")
    _add_selection(listing)
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the cells as JSON")
    form.add_argument("--github", action="store_true", help="print the jobs of a GitHub Actions matrix")

    running = actions.add_parser(
        "run", help="install each cell and run the tests in it", usage="%(prog)s [options] [-- ARGUMENTS]"
    )
    _add_selection(running)
    running.add_argument("-j", "--jobs", type=_positive, metavar="N", help="cells at once (default: one for each core)")
    _add_reporting(running)
    running.set_defaults(takes_rest=True)

    report = actions.add_parser("report", help="judge the results of several runs or shards together")
    report.add_argument("folders", nargs="+", metavar="FOLDER", help="the output of a run, or a folder of such outputs")
    _add_reporting(report)

    bisect = actions.add_parser(
        "bisect",
        help="find the release at which a command starts to fail",
        usage="%(prog)s --good RELEASE --bad RELEASE [options] [-- COMMAND]",
    )
    bisect.add_argument("--good", required=True, metavar="RELEASE", help="one on which the command passes")
    bisect.add_argument("--bad", required=True, metavar="RELEASE", help="one on which it fails")
    bisect.add_argument("--package", choices=("transformers", "torch"), default="transformers")
    for package in ("transformers", "torch"):
        bisect.add_argument(f"--{package}", metavar="RELEASE", help=f"hold {package} at this while the other moves")
    bisect.add_argument("--install", action="append", metavar="REQUIREMENT", help="in place of matrix.yaml's install")
    bisect.add_argument("-f", "--file", help="take install and run from this file (default: matrix.yaml, if it exists)")
    bisect.set_defaults(takes_rest=True)


def _add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--file", default="matrix.yaml", help="default: matrix.yaml")
    parser.add_argument("--only", action="extend", nargs="+", metavar="CELL", help="IDs, releases or minors")
    parser.add_argument("--shard", metavar="I/N", help="part I of N, counted from 1")


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FOLDER", help="for the logs and reports (default: .nox/matrix)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON, in place of the table")


def _positive(text: str) -> int:
    if text != "auto" and not (text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text!r}")
    return 0 if text == "auto" else int(text)


def run(arguments: argparse.Namespace) -> int:
    require_python_for_matrix()
    if not all(map(find_spec, _NEEDS)):
        raise UnsupportedError("compat matrix needs the 'matrix' extra. Run: pip install 'transformers-compat[matrix]'")
    return int(getattr(import_module(".matrix_commands", __package__), f"{arguments.action}_command")(arguments))
