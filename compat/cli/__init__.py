"""The `compat` command."""

from __future__ import annotations

import argparse
import sys
from typing import Sequence

from ..errors import CompatError
from . import changes, doctor


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="compat", description="One code path for every transformers release.")
    commands = parser.add_subparsers(dest="command", required=True)
    for command in (doctor, changes):
        command.add_to(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except CompatError as error:
        print(f"compat: {error}", file=sys.stderr)
        return 2
