import nox

from compat.matrix.sessions import add_sessions

add_sessions("matrix.yaml")
add_sessions("tests/boundaries.yaml", tag="boundaries")
add_sessions("sweeps/releases.yaml", tag="releases")
add_sessions("sweeps/model_types.yaml", tag="types")


@nox.session(default=False, venv_backend="uv")
def names(session):
    """Derive where each name lives from the wheels of every release (2 GB), and report what new releases changed."""
    session.install("--editable=.[matrix]", "pip", "torch==2.13.0", "transformers", "accelerate")
    session.run("python", "sweeps/names.py", str(session.cache_dir / "wheels"))
    session.run("python", "sweeps/changes_page.py")
    session.run("python", "sweeps/name_coverage.py")
