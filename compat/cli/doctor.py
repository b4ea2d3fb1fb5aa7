"""`compat doctor`: what is installed, what it does, and the routes that follow."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .._probes.features import features
from .._probes.installation import require_libraries
from .._probes.versions import versions
from ..errors import CompatError


def add_to(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("doctor", help="show the versions, the measured features and the routes chosen")
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a Hub name or a folder to load and verify")
    parser.add_argument("--trust-remote-code", action="store_true", help="run code that comes with MODEL")
    parser.add_argument("--allow-pickle", action="store_true", help="read MODEL's pickle on a torch before 2.10")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    report = examine()
    if arguments.model and not report["problems"]:
        _add_model(report, arguments)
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
        from .._probes.families import probe_families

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


def _add_model(report: dict[str, Any], arguments: argparse.Namespace) -> None:
    from .._forward.verification import verify
    from .._loading.model import load_model

    try:
        trust = {"trust_remote_code": arguments.trust_remote_code, "allow_pickle": arguments.allow_pickle}
        verification = verify(load_model(arguments.model, **trust))
    except CompatError as error:
        report["problems"].append(str(error))
        return
    report["routes"] = {arguments.model: vars(verification.probe)}
    checks = [check._asdict() for check in verification.checks]
    report["model"] = {"ok": verification.ok, "tolerance": verification.tolerance, "checks": checks}
    report["problems"] += [f"{check.name} {check.outcome}" for check in verification.checks if not check.ok]


def as_text(report: dict[str, Any]) -> str:
    model = report.get("model", {})
    sections = {
        "Versions": [f"{name}: {version or 'not installed'}" for name, version in report["versions"].items()],
        "Features": [f"{name}: {fact['value']}\n      {fact['evidence']}" for name, fact in report["features"].items()],
        "Routes": [f"{name}: {_route(probe)}" for name, probe in report["routes"].items()],
        f"Checks, within {model.get('tolerance', 0):.0e} of the largest logit": [
            f"{'ok' if check['ok'] else 'FAILED'}: {check['name']} {check['outcome']}"
            for check in model.get("checks", ())
        ],
        "Problems": report["problems"],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _route(probe: dict[str, Any]) -> str:
    cache = f"; {probe['cache_layout']} under {probe['cache_keyword']}=" if probe["cache_keyword"] else ""
    return f"{probe['route']}{cache}; padding: {probe['padding']}\n      {probe['evidence']['route']}"
