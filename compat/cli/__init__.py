"""The `compat` command."""

from __future__ import annotations

import argparse
from typing import Sequence

from . import doctor


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="compat", description="One code path for every transformers release.")
    commands = parser.add_subparsers(dest="command", required=True)
    doctor.add_to(commands)
    arguments = parser.parse_args(argv)
    return int(arguments.run(arguments))
