"""The `compat` command."""

from __future__ import annotations

import argparse
import sys
from typing import Sequence

from ..errors import CompatError
from . import changes, doctor, matrix, run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="compat", description="One code path for every transformers release.")
    commands = parser.add_subparsers(dest="command", required=True)
    for command in (doctor, changes, matrix, run):
        command.add_to(commands)
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words and words[0] == "matrix" else len(words)
    arguments = parser.parse_args(words[:cut], argparse.Namespace(rest=words[cut + 1 :], takes_rest=False))
    if arguments.rest and not arguments.takes_rest:
        parser.error("this command takes nothing after --")
    try:
        return int(arguments.run(arguments))
    except CompatError as error:
        print(f"compat: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("compat: interrupted", file=sys.stderr)
        return 130
