"""Runs the core tests on the installed release, and records the outcome in sweeps/results/."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import compat
from compat._probes.families import probe_families

RESULTS = Path(__file__).with_name("results")
CORE = (
    "forward",
    "padding",
    "kvcache",
    "outputs",
    "training",
    "wrong_input",
    "probes",
    "loading",
    "generate",
    "resuming",
    "files",
    "editing",
    "imports",
    "backports",
    "call",
    "describe",
    "own_layers",
    "tokenizer_files",
    "hooks",
    "replay",
    "cache_layers",
)
# These start another interpreter or take a real model, which is slow and adds nothing about the release.
LEFT_OUT = "not side_effects and not compiled and not a_file_resumes and not stop_strings"


class Tally:
    def __init__(self):
        self.outcomes = Counter()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1


def main():
    tally = Tally()
    files = [str(next(Path("tests").glob(f"*/test_{name}.py"))) for name in CORE]
    status = pytest.main(
        [*files, "tests/changes", "-k", LEFT_OUT, "--tb=no", "-Wignore", *sys.argv[1:]], plugins=[tally]
    )
    result = {
        "transformers": str(compat.versions.transformers),
        "torch": compat.versions.torch.base_version,
        "ok": status == 0,
        "tests": dict(tally.outcomes),
        "routes": {name: found.route for name, found in probe_families().items()},
        "features": {name: getattr(compat.features, name) for name in compat.features},
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"release-{result['transformers']}.json").write_text(json.dumps(result))
    return status


if __name__ == "__main__":
    sys.exit(main())
