import json

import pytest
import yaml

DECLARED = {
    "pyproject.toml": '[project]\ndependencies = ["Transformers[torch] <5, >=4.56"]\noptional-dependencies.test = []',
    "setup.py": 'raise SystemExit\nsetup(name="x", install_requires=["numpy", "transformers>=4.56,<5"])',
    "setup.cfg": "[options]\ninstall_requires =\n  transformers>=4.56,<5",
    "requirements.txt": "\ufeff# pins\r\n-e .\r\ntransformers>=4.56,<5  # why\r\n",
}


@pytest.mark.parametrize(
    ("file", "text"), [*DECLARED.items(), ("pyproject.toml", '[tool.poetry.dependencies]\ntransformers = "^4.56"')]
)
def test_init_takes_the_declared_range(project, file, text):
    (project.folder / file).write_text(text, encoding="utf-8")
    assert project.call("init").returncode == 0
    written = yaml.safe_load((project.folder / "matrix.yaml").read_text())
    assert written["cells"][0] == {"transformers": ">=4.56,<5", "pick": "changes"}
    assert written["install"] == ["-r requirements.txt" if "txt" in file else ".[test]" if "test" in text else "."]
    listed = json.loads(project.call("list", "--json").stdout)
    assert [(cell["transformers"], cell["optional"]) for cell in listed] == [
        ("4.56.0", False),
        ("4.57.6", False),
        ("5.27.1", True),
    ]


def test_init_overwrites_nothing(project):
    for name in ("matrix.yaml", "noxfile.py"):
        (project.folder / name).write_text("mine")
    printed = project.call("init", "--github").stdout
    assert {(project.folder / name).read_text() for name in ("matrix.yaml", "noxfile.py")} == {"mine"}
    assert "Kept matrix.yaml" in printed
    assert 'add_sessions("matrix.yaml")' in printed


def test_the_workflow_fans_out_and_takes_no_value_into_a_script(project):
    project.call("init", "--github")
    workflow = yaml.safe_load((project.folder / ".github" / "workflows" / "matrix.yml").read_text())
    scripts = [step["run"] for job in workflow["jobs"].values() for step in job["steps"] if "run" in step]
    assert len(scripts) == 5
    assert not any("${{" in script for script in scripts)
    (project.folder / "matrix.yaml").write_text("os: [linux, macos]\ncells: [5.0, {transformers: 3.5, os: linux}]")
    jobs = json.loads(project.call("list", "--github").stdout)["include"]
    assert [(job["python"], job["os"]) for job in jobs] == [
        ("3.15", "ubuntu-latest"),
        ("3.15", "macos-latest"),
        ("3.8", "ubuntu-latest"),
    ]


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        (
            {"url": "https://me:secret@example.invalid/compat", "vcs_info": {"commit_id": "ab12"}},
            "git+https://example.invalid/compat@ab12",
        ),
        ({"url": "file:///home/me/compat", "dir_info": {}}, "${{ vars.COMPAT_SOURCE }}"),
    ],
)
def test_the_workflow_never_installs_compat_by_name(project, origin, source):
    installed = project.folder / "transformers_compat-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: transformers-compat\nVersion: 1")
    (installed / "direct_url.json").write_text(json.dumps(origin))
    assert ("Set the repository variable" in project.call("init", "--github").stdout) == ("vars" in source)
    text = (project.folder / ".github" / "workflows" / "matrix.yml").read_text()
    assert yaml.safe_load(text)["env"]["COMPAT_SOURCE"] == source
    assert text.count("transformers-compat") == text.count("transformers-compat[matrix] @ ${COMPAT_SOURCE:?}") == 3
