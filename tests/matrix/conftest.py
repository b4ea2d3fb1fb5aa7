import pytest
from projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)
    monkeypatch.setenv("COMPAT_MATRIX_INDEX", "{}")
    return Project(tmp_path / "a project")
