import sys

import nox

from compat.matrix.planning import read_matrix
from compat.matrix.sessions import add_sessions

add_sessions("matrix.yaml")
add_sessions("tests/boundaries.yaml", tag="boundaries")
add_sessions("sweeps/releases.yaml", tag="releases")
add_sessions("sweeps/model_types.yaml", tag="types")
add_sessions("benchmarks/cells.yaml", tag="bench")


@nox.session(default=False, python=False)
def bench(session):
    """Time compat beside plain upstream code. Arguments name groups, such as `forward` or `matrix`."""
    groups = [group for group in session.posargs if group != "matrix"]
    if groups != session.posargs or not groups:
        session.run(sys.executable, "benchmarks/matrix.py")
    if groups or not session.posargs:
        for cell in read_matrix("benchmarks/cells.yaml").cells:
            session.notify(f"bench-{cell.id}", groups)


@nox.session(default=False, venv_backend="uv")
def names(session):
    """Derive where each name lives from the wheels of every release (2 GB), and report what new releases changed."""
    session.install("--editable=.[matrix]", "pip", "torch", "transformers", "accelerate")
    session.run("python", "sweeps/names.py", str(session.cache_dir / "wheels"))
    session.run("python", "sweeps/changes_page.py")
    session.run("python", "sweeps/name_coverage.py")
