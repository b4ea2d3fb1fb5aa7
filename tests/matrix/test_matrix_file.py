"""From matrix.yaml to cells."""

import json
import subprocess
import sys

import pytest
from packaging.version import Version
from projects import ROOT

from compat import InputError
from compat.changes.records import CHANGES
from compat.changes.releases import recorded_releases
from compat.matrix.planning import read_matrix


@pytest.fixture
def read(project):
    def read(text, encoding="utf-8"):
        (project.folder / "matrix.yaml").write_bytes(text.encode(encoding))
        return read_matrix(project.folder / "matrix.yaml")

    return read


def versions(matrix):
    return [cell[:3] for cell in matrix.cells]


def releases(matrix):
    return [cell.transformers for cell in matrix.cells]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_versions_are_read_as_typed(read, encoding):
    text = "cells:\r\n  - transformers: 4.30\r\n  - {transformers: v5.0, torch: 2.10, python: 3.10, optional: Yes}\r\n"
    matrix = read(text, encoding)
    assert versions(matrix) == [("4.30.2", "2.15.0", "3.11"), ("5.0.0", "2.10.0", "3.10")]
    assert [cell.optional for cell in matrix.cells] == [False, True]
    assert (matrix.install, matrix.run) == ((".",), ("pytest",))


def test_short_forms(read):
    matrix = read(
        "install: [-r needs.txt, peft >= 0.1]\nrun: pytest -k 'a and b'\nos: [linux, macos-14]\ncells:\n  - 4.46\n"
        "  - &old {transformers: ==4.30.*, torch: 1.12}\n  - {<<: *old, transformers: [4.28.0, 4.29], os: windows}"
    )
    assert [cell[:2] for cell in matrix.cells] == [
        ("4.46.3", "2.15.0"),
        *((r, "1.12.1") for r in ("4.30.2", "4.28.0", "4.29.2")),
    ]
    assert (matrix.install, matrix.run) == (("-r", "needs.txt", "peft >= 0.1"), ("pytest", "-k", "a and b"))
    assert (matrix.cells[0].os, matrix.cells[-1].os) == (("ubuntu-latest", "macos-14"), ("windows-latest",))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cells:\n  - transformer: 4.30", "line 2: .*Did you mean 'transformers'"),
        ("cells:\n  - {transformers: 4.30, torch: 2.0, torch: 2.1}", "line 2: .*repeated"),
        ("cells:\n  - transformers: 4.30\n  - transformers: 4.30", "line 3: .*twice, first on line 2"),
        ("cells:\n  - transformers: 4.30; echo", "line 2: transformers must be"),
        ("cells:\n  - transformers: git:--upload-pack=x", "line 2: transformers must be"),
        ("cells:\n  - transformers: 4.58", "line 2: There is no transformers 4.58.*Did you mean 4.57.6"),
        ("cells:\n  - transformers: 4.57.0", "line 2: .*yanked. Did you mean 4.57.6"),
        ("cells:\n  - transformers: 9.0", "line 2: .*Did you mean 5.27.1"),
        ("cells:\n  - transformers: 2.5", "line 2: .*older than 2.8.0"),
        ("cells:\n  - transformers: 4.30\n    torch: 1.14", "line 3: There is no torch 1.14.*Did you mean 1.13.1"),
        ("cells:\n  - {transformers: 5.20, torch: 2.4}", "line 2: .*needs torch 2.6 or later.*Try torch: 2.15.0"),
        ("cells:\n  - {transformers: 5.0, python: 3.8}", "line 2: .*needs Python >=3.10, not 3.8"),
        ("cells:\n  - {transformers: 2.8, torch: 2.13}", "line 2: torch 2.13.0 needs Python.*Try torch: 2.4.1"),
        ("cells:\n  - transformers: '>=4.58,<5'", "line 2: no release"),
        ("cells:\n  - transformers: >=4.45", "line 2: .*in quotes"),
        ("cells:\n  - {transformers: '>4', pick: minor}", "Did you mean 'minors'"),
        ("cells:\n  - {transformers: 4.30, why: this, and that}", "comma in quotes"),
        ("cells:\n  - {transformers: 4.30, optional: maybe}", "optional cannot be"),
        ("cells:\n\t- 4.30", "line 2: .*not tabs"),
        ("run: x\ncells:\xa0[4.30]\nos: y", "no-break spaces"),
        ("os: a b\ncells: [4.30]", "line 1: os must be"),
        ("run: pytest && ruff\ncells: [4.30]", "line 1: .*no shell"),
        ("cells: [{transformers: '<5', torch: '<2.9', pick: all}]", "more than 1000 cells"),
        ("cells: []", "at least one"),
        ("run: pytest", "'cells' is missing"),
        ("cells: [", "not valid YAML"),
        ("", "empty"),
        ("#" * 1_000_001, "1 MB"),
        (BOMB, "aliases are expanded"),
        ("cells: &a [*a]", "contains itself"),
        ("[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_file_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match="matrix.yaml.*" + cause):
        read(text)


def test_picks(read):
    def picked(how):
        return releases(read(f"cells: [{{transformers: '>=4.55.3,<5.1,!=4.57.6', pick: {how}}}]"))

    assert picked("ends") == ["4.55.3", "5.0.0"]
    assert picked("minors") == ["4.55.4", "4.56.2", "4.57.5", "5.0.0"]
    assert picked("all")[:6] == ["4.55.3", "4.55.4", "4.56.0", "4.56.1", "4.56.2", "4.57.1"]


@pytest.mark.parametrize("floor", ["2.8", "4.30", "4.45", "5.0"])
def test_picking_by_changes_lies_on_each_side_of_every_record(read, floor):
    picked, minors = (read(f"cells: [{{transformers: '>={floor}', pick: {how}}}]") for how in ("changes", "minors"))
    assert len(picked.cells) <= len(minors.cells) // 3
    offered = [release for release in recorded_releases("transformers") if release >= Version(floor)]
    for change in (change for change in CHANGES.values() if change.package == "transformers"):

        def sides(among, change=change):
            return {(each >= Version(change.since), change.holds_on(each)) for each in among if change.applies_to(each)}

        assert sides(map(Version, releases(picked))) == sides(offered), change.id


def test_an_open_choice_gets_the_newest_torch_and_python_that_fit(read):
    cells = read("cells: [{transformers: '>=2.8', pick: all}]").cells
    assert len(cells) == len(recorded_releases("transformers"))
    firsts = {cell[1:3]: cell.minor for cell in reversed(cells)}
    assert {minor: pair for pair, minor in firsts.items()} == {
        "2.8": ("2.4.1", "3.8"),
        "3.5": ("1.7.1", "3.8"),
        "4.0": ("1.7.1", "3.9"),
        "4.1": ("2.8.0", "3.9"),
        "4.16": ("2.14.1", "3.10"),
        "4.23": ("2.15.0", "3.11"),
        "4.34": ("2.15.0", "3.12"),
        "4.45": ("2.15.0", "3.13"),
        "4.47": ("2.15.0", "3.15"),
        "5.23": ("2.16.0", "3.15"),
    }
    assert versions(read("cells: [{transformers: 5.27.1, torch: 2.13}, {transformers: 5.27.1, python: 3.12}]")) == [
        ("5.27.1", "2.13.0", "3.14"),
        ("5.27.1", "2.16.0", "3.12"),
    ]


def test_a_project_that_needs_the_newest_python_and_torch_gets_them(read, project):
    (project.folder / "pyproject.toml").write_text(
        '[project]\nrequires-python = ">=3.15"\ndependencies = ["torch>=2.16"]'
    )
    assert versions(read("cells: [4.57]")) == [("4.57.6", "2.16.0", "3.15")]


def test_ranges_of_both_leave_out_impossible_pairs(read):
    matrix = read("cells: [{transformers: '>=4.46,<=5.20.0', torch: '>=2.0,<=2.6.0', pick: ends}]")
    assert [cell[:2] for cell in matrix.cells] == [("4.46.1", "2.0.0"), ("4.46.1", "2.6.0"), ("5.20.0", "2.6.0")]


def test_the_projects_own_ranges_steer_the_fit(read, project):
    (project.folder / "pyproject.toml").write_text(
        '[project]\nrequires-python = ">=3.12"\ndependencies = ["torch<2.7"]'
    )
    assert versions(read("cells: [4.57, 3.5]")) == [("4.57.6", "2.6.0", "3.13"), ("3.5.1", "1.7.1", "3.8")]


def test_later_releases_come_from_the_index(read, project):
    project.offer("transformers", "5.27.2", "5.28.0", "5.28.1", "5.30.0rc1")
    project.offer("transformers", "5.29.0")
    matrix = read(
        "cells: [5.27, {transformers: '>5.27.2', pick: minors}, {transformers: latest, optional: true}, 5.30.0rc1]"
    )
    assert releases(matrix) == ["5.27.2", "5.28.1", "5.29.0", "5.30.0rc1"]
    assert not matrix.cells[2].optional


def test_a_yanked_release_is_left_out(read, project):
    project.offer("transformers", "5.28.0", "5.28.1")
    page = project.folder / "simple" / "transformers" / "index.html"
    page.parent.mkdir(parents=True)
    marks = {"5.28.0": 'data-requires-python="&gt;=3.12"', "5.28.1": "data-yanked"}
    links = [
        f'<a href="{wheel.as_uri()}" {marks.get(wheel.name[13:19], "")}>{wheel.name}</a>'
        for wheel in project.index.glob("tr*")
    ]
    page.write_text("".join(links))
    (project.folder / "uv.toml").write_text(f'index-url = "{page.parents[1].as_uri()}"')
    assert versions(read("cells: [latest]")) == [("5.28.0", "2.16.0", "3.15")]


def test_git_refs(read):
    cells = read("cells: [main, 'git:refs/pull/1/head']").cells
    assert [cell.requirements()[0].rpartition("@")[2] for cell in cells] == ["main", "refs/pull/1/head"]
    assert "/" not in cells[1].id


def test_list_needs_no_index_and_no_heavy_import(project):
    (project.folder / "uv.toml").write_text("this is not read")
    project.write("4.30", "5.27.1", "{transformers: '>=4.56,<5', pick: ends}")
    listed = json.loads(project.call("list", "--json").stdout)
    assert [cell["transformers"] for cell in listed] == ["4.30.2", "5.27.1", "4.56.0", "4.57.6"]
    assert listed[0]["id"] == "transformers-4.30.2-torch-2.15.0-py3.11"
    assert "5.27.1        2.16.0  3.15" in project.call("list").stdout
    script = "import sys, compat.cli as c; c.main(['matrix', 'list']); assert not {'torch', 'nox'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_only_and_shard(project):
    project.write("{transformers: '>=4.50,<5', pick: minors}")

    def listed(*options):
        return [cell["transformers"] for cell in json.loads(project.call("list", "--json", *options).stdout)]

    assert listed("--only", "v4.50,4.51.3", "latest") == ["4.50.3", "4.51.3", "4.57.6"]
    assert [release for part in "123" for release in listed("--shard", f"{part}/3")] == listed()
    assert "No cell is '4.5'" in project.call("list", "--only", "4.5").stderr
    assert "from 1 to N" in project.call("list", "--shard", "0/3").stderr


def test_this_projects_cells_span_the_supported_releases():
    cells = read_matrix(ROOT / "matrix.yaml").cells
    assert (cells[0][:3], cells[-1][:3]) == (("2.8.0", "1.4.0", "3.8"), ("5.27.1", "2.16.0", "3.15"))


@pytest.mark.parametrize("file", ["uv.toml", "pyproject.toml"])
def test_a_look_up_takes_only_the_index_from_the_projects_settings(read, project, file):
    project.offer("transformers", "5.28.0", "5.29.0")
    (project.folder / "uv.toml").unlink()
    (project.folder / "requirements.txt").write_text("mine")
    table, pip = ("", "[pip]") if file == "uv.toml" else ("[tool.uv]", "[tool.uv.pip]")
    settings = [table, 'override-dependencies = ["transformers==5.28.0"]', pip, 'output-file = "requirements.txt"']
    (project.folder / file).write_text("\n".join([*settings, "no-index = true", 'find-links = ["index"]']))
    assert releases(read("cells: [latest]")) == ["5.29.0"]
    assert (project.folder / "requirements.txt").read_text() == "mine"
