"""The files that `compat matrix init` writes."""

import json
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from packaging.specifiers import Specifier

from .installing import DISTRIBUTION
from .project import read_project

NOXFILE = 'from compat.matrix.sessions import add_sessions\n\nadd_sessions("matrix.yaml")\n'
WORKFLOW_PATH = Path(".github", "workflows", "matrix.yml")
SOURCE_VARIABLE = "COMPAT_SOURCE"
_UNDECLARED = ">=4.45"


def matrix_text(folder: Path) -> str:
    project = read_project(folder)
    declared = project.requirements.get("transformers")
    clauses = sorted(
        declared.specifier if declared else (), key=lambda clause: (clause.operator[0] != ">", str(clause))
    )
    has_floor = any(clause.operator in (">", ">=", "==", "~=") for clause in clauses)
    wanted = ",".join(map(str, clauses if has_floor else [_floor_under(clauses), *clauses]))
    origin = "The project's declared range." if has_floor else "The project declares no oldest release: choose yours."
    return f"""# `compat matrix list` shows the cells, and `compat matrix run` tests in each.
install: {json.dumps(project.install)}
run: pytest
os: [ubuntu-latest]  # the runners of the GitHub workflow
cells:
  # {origin} pick: is ends, changes, minors or all.
  - {{transformers: {json.dumps(wanted)}, pick: changes}}
  # An optional cell is reported, but does not fail the run. Any cell may lie beyond the declared range.
  - {{transformers: latest, optional: true}}
"""


def _floor_under(clauses: list[Specifier]) -> str:
    return _UNDECLARED if all(clause.operator == "!=" or clause.contains("4.57.6") for clause in clauses) else ">=4.0"


def workflow_text() -> str:
    template = Path(__file__).with_name("workflow.yml").read_text(encoding="utf-8")
    return template.replace("SOURCE_OF_COMPAT", json.dumps(own_source() or f"${{{{ vars.{SOURCE_VARIABLE} }}}}"))


def own_source() -> str | None:
    """The commit that this copy was installed from, if a runner can reach it. No index has compat under its name."""
    found = next(iter(metadata.distributions(name=DISTRIBUTION)), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    url, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id", "")
    if url.scheme != "https" or not commit.isalnum() or "$" in origin["url"]:
        return None
    return f"git+https://{url.netloc.rpartition('@')[2]}{url.path}@{commit}"


def write_new(file: Path, text: str) -> bool:
    """False if something of that name is already there."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    return True
