"""`compat doctor`: what is installed, what it does, and the routes that follow."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ..errors import CompatError
from ..probes.features import features
from ..probes.installation import require_libraries
from ..probes.versions import versions


def add_to(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="show the versions, the measured features and the routes chosen")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    report = examine()
    print(json.dumps(report, indent=2) if arguments.json else as_text(report))
    return 1 if report["problems"] else 0


def examine() -> dict[str, Any]:
    found = {name: getattr(versions, name) for name in ("python", "torch", "transformers")}
    report: dict[str, Any] = {
        "versions": {name: version and str(version) for name, version in found.items()},
        "features": {},
        "routes": {},
    }
    problems = []
    try:
        require_libraries()
        from ..probes.families import probe_families

        report["routes"] = {name: vars(probe) for name, probe in probe_families().items()}
    except CompatError as error:
        problems.append(str(error))
    for name in features:
        try:
            report["features"][name] = {"value": getattr(features, name), "evidence": features.evidence(name)}
        except CompatError as error:
            if report["routes"]:  # otherwise the first problem explains this one
                problems.append(f"{name}: {error}")
    return {**report, "problems": problems}


def as_text(report: dict[str, Any]) -> str:
    sections = {
        "Versions": [f"{name}: {version or 'not installed'}" for name, version in report["versions"].items()],
        "Features": [f"{name}: {fact['value']}\n      {fact['evidence']}" for name, fact in report["features"].items()],
        "Routes": [f"{name}: {_route(probe)}" for name, probe in report["routes"].items()],
        "Problems": report["problems"],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _route(probe: dict[str, Any]) -> str:
    cache = f"; {probe['cache_layout']} under {probe['cache_keyword']}=" if probe["cache_keyword"] else ""
    return f"{probe['route']}{cache}; padding: {probe['padding']}\n      {probe['evidence']['route']}"
