"""`compat run`: a script, unchanged, with `compat.legacy` on."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from pathlib import Path

from ..errors import InputError


def add_to(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run",
        help="run an old script or module unchanged",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENTS]",
    )
    parser.add_argument("--written-for", metavar="RELEASE", help="decides where an old meaning and the new conflict")
    parser.add_argument("--only", action="append", metavar="FIX", help="apply only these fixes; commas separate them")
    parser.add_argument("--skip", action="append", metavar="FIX", help="leave these fixes out")
    parser.add_argument("--list-fixes", action="store_true", help="show every fix, and whether it is needed here")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    words = [*(arguments.module or ()), *arguments.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words and not arguments.list_fixes:
        raise InputError("Name a script, or a module after -m.")
    if words and not arguments.module and not Path(words[0]).exists():
        raise InputError(f"{words[0]} does not exist.")
    from .. import legacy

    if arguments.list_fixes:
        for fix in legacy.fixes():
            print(f"{fix.id} ({'needed' if fix.needed else 'not needed'} here; record {fix.change}): {fix.what}")
        return 0
    only, skip = (names and ",".join(names).split(",") for names in (arguments.only, arguments.skip))
    # It stays on, for the script's threads and its exit handlers.
    legacy.enable(written_for=arguments.written_for, only=only, skip=skip or ())
    script = Path(words[0]).resolve()  # before it can change the working folder
    try:
        return _execute(words, is_module=bool(arguments.module))
    finally:
        sys.stdout.flush()
        lines = [f"  {fix.id}: {fix.what} Use {fix.replacement}." for fix in legacy.used()]
        heading = "compat: fixes used, and what replaces each:" if lines else "compat: no fix was used."
        is_guessed = lines and not arguments.written_for and not arguments.module and script.is_file()
        print(heading, *lines, *(_assumed_age(script) if is_guessed else ()), sep="\n", file=sys.stderr)


def _assumed_age(script: Path) -> list[str]:
    from ..legacy.target_release import read_source, target_releases

    last = target_releases(read_source(script, 0)).last_recorded()
    if last is None:
        return []
    return [f"compat: the script ran as on {last}, the last release that it fits. If it is older, pass --written-for."]


def _execute(words: list[str], is_module: bool) -> int:
    sys.argv = words
    sys.path[0] = str(Path.cwd() if is_module else Path(words[0]).resolve().parent)
    try:
        if is_module:
            runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(words[0], run_name="__main__")
    except Exception as error:  # noqa: BLE001 - it is the script's, and is shown as Python would show it
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        return 1
    return 0
