"""Writes docs/changes.md from the records."""

from pathlib import Path

from compat.changes.records import TOPICS
from compat.changes.releases import recorded_releases

PAGE = Path(__file__).parents[1] / "docs" / "changes.md"
INTRO = """# What changed upstream

Each row is a record in `compat/changes/records`, and has a test that runs plain upstream code on both sides of the
change. The records end at transformers {transformers} and torch {torch}. `nox -s names` writes this page.

A **silent** change can give a wrong result with no exception. "From" is the first release with the new behaviour, and
"until" the first that has the old one again.

`compat changes 4.46 5.27` prints the rows by which two releases differ, silent ones first, and then the names that
moved or were removed. A minor stands for its last patch. It takes `--all-names`, `--json` and `--package torch`, and
needs neither library installed.
"""


def page():
    lines = [INTRO.format(**{package: recorded_releases(package)[-1] for package in ("transformers", "torch")})]
    for topic, records in TOPICS.items():
        lines += [f"## {topic}\n", "| ID | Releases | Before | After | Use |", "|---|---|---|---|---|"]
        for change in records:
            releases = change.releases + ", **silent**" * change.silent
            lines.append(f"| {change.id} | {releases} | {change.old} | {change.new} | {change.use} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
