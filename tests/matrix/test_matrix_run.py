"""`compat matrix run`, `report` and `bisect`, and the same sessions under plain nox."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from compat.changes.releases import recorded_releases

RECORD = "from compat.testing.values import record\nrecord(os.environ['COMPAT_MATRIX_VALUES'], 'test', {}, 1e-4)"


def report_of(project, *arguments):
    done = project.call("run", "--json", *arguments)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report


def statuses(report):
    return [cell["status"] for cell in report["cells"]]


def test_each_outcome_in_each_report(project):
    project.offer("transformers", "5.4.0", "5.5.4")
    project.offer("transformers", "5.6.2", sources={"__init__": "raise OSError('<broken>')"})
    script = "import transformers; print('ran \\x1b[0m', release, sys.argv[1:]); sys.exit(3 * (release == '5.1.0'))"
    project.write("5.0", "5.1", "5.3", "5.5", "5.6", script=script, run="python script.py '$HOME; x'")
    done = project.call("run", "-j2", "--", "--more", "`id`")
    assert done.returncode == 1
    assert "[5/5] transformers-" in done.stderr
    assert "Supported: transformers>=5.0.0,<=5.5.4,!=5.1.*,!=5.3.*\n" in done.stdout
    assert done.stdout.endswith("Not tried in that range: 5.2.0, 5.4.0 to 5.5.3.\n")

    output = project.folder / ".nox" / "matrix"
    report = json.loads((output / "results.json").read_text())
    assert statuses(report) == ["passed", "tests failed", "could not install", "passed", "could not install"]
    assert [cell["exit_code"] for cell in report["cells"]] == [0, 3, None, 0, None]
    assert "5.1.0 ['$HOME; x', '--more', '`id`']" in (output / report["cells"][1]["id"] / "log.txt").read_text()
    suite = ElementTree.parse(output / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["5", "1", "2"]
    assert r"OSError: \<broken\> |" in (output / "summary.md").read_text()
    assert not list((project.folder / ".nox").glob("run-*"))


def test_an_optional_cell_does_not_fail_the_run_and_a_missing_python_does(project):
    project.write("5.0", "{transformers: 5.3, optional: true}")
    assert report_of(project)["ok"]
    project.write("{transformers: 5.0, python: 3.11.99}")
    report = report_of(project)
    assert (report["ok"], report["supported"]) == (False, None)
    assert "Get it with: uv python install 3.11.99" in report["cells"][0]["note"]


def test_a_cell_beyond_the_declared_cap(project):
    project.offer("library", "1.0", requires=["transformers<5.1", "helper"])
    project.offer("helper", "1.0")
    project.offer("helper", "2.0", requires=["transformers>=5.1"])
    project.write(
        "5.0", "5.2", install="[library]", script="assert version('helper') == ('1.0' if release == '5.0.0' else '2.0')"
    )
    cells = report_of(project)["cells"]
    assert [(cell["status"], cell["installed"]["transformers"]) for cell in cells] == [
        ("passed", "5.0.0"),
        ("passed", "5.2.0"),
    ]
    assert [cell["note"] for cell in cells] == ["", "beyond a declared range of transformers"]


def test_a_cell_that_does_not_hold_its_versions_is_not_run(project):
    with (project.folder / "uv.toml").open("a") as settings:
        settings.write('override-dependencies = ["transformers==5.1.0"]\n')
    project.write("5.0", script="open('ran', 'w')")
    assert "transformers is 5.1.0, not 5.0.0" in report_of(project)["cells"][0]["note"]
    assert not (project.folder / "ran").exists()


def test_a_git_ref(project, tmp_path):
    source = tmp_path / "fork"
    source.mkdir()
    project.offer("transformers", "5.99.0.dev0")
    wheel = next(project.index.glob("*dev0*")).rename(source / "transformers-5.99.0.dev0-py3-none-any.whl")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (source / "backend.py").write_text(
        f"import shutil\ndef build_wheel(to, *_, **__): shutil.copy({wheel.name!r}, to); return {wheel.name!r}"
    )
    for command in ("init -b next", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m first"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    project.write("5.0", f"'git+{source.as_uri()}@next'")
    report = report_of(project)
    assert [cell["installed"]["transformers"] for cell in report["cells"]] == ["5.0.0", "5.99.0.dev0"]
    assert (report["ok"], report["supported"]) == (True, "==5.0.0")


def test_a_drift_is_named_also_across_shards(project):
    project.write(
        "5.0", "5.1", "5.2", script=RECORD.format("[1.0, 2.0 + (release == '5.2.0') + 1e-5 * int(release[2])]")
    )
    for part in ("1/2", "2/2"):
        project.call("run", "--shard", part, "--output", f"shards/{part[0]}")
    for done in (project.call("run"), project.call("report", "shards")):
        assert done.returncode == 1
        assert "Drift at transformers 5.2.0, from 5.1.0, in test: 2 became 3.00002" in done.stdout
        assert "Supported: transformers>=5.0.0,<=5.1.0" in done.stdout
    project.write("5.0", "5.2", script=RECORD.format("1"))
    assert "Values compared across cells: 1, all the same." in project.call("run").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process")
@pytest.mark.parametrize(("jobs", "number"), [("1", signal.SIGINT), ("2", signal.SIGTERM)])
def test_an_interrupt_leaves_nothing_behind(project, jobs, number):
    stubborn = "import signal, time\nfor each in (2, 15): signal.signal(each, signal.SIG_IGN)\n"
    project.write("5.0", "5.1", script=stubborn + "open(f'{os.getpid()}.pid', 'w'); time.sleep(60)")
    # pytest ignores Ctrl-C if a script started it in the background, and the command would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start("run", "-j", jobs)
    signal.signal(signal.SIGINT, before)
    while len(pids := [int(file.stem) for file in project.folder.glob("*.pid")]) < int(jobs):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(number)
    assert (process.communicate()[1].splitlines()[-1], process.returncode) == ("compat: interrupted", 130)
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True)
    assert all(state.startswith("Z") for state in states.stdout.split())
    assert not list((project.folder / ".nox").glob("run-*"))


def test_the_sessions_in_a_noxfile_of_ones_own(project):
    own = "import nox\n@nox.session(python=False)\ndef own(session): print('own session')\n"
    (project.folder / "noxfile.py").write_text(
        own + "from compat.matrix.sessions import add_sessions\nadd_sessions()\n"
    )
    project.write("5.0", "5.1", script="print('ran', release, sys.argv[1:])\n" + RECORD.format("release"))
    done = project.call("-j2", "--", "more", module="nox")
    assert done.returncode == 1
    for expected in ("own session", "ran 5.0.0 ['more']", "ran 5.1.0 ['more']", "Drift at transformers 5.1.0"):
        assert expected in done.stdout

    (marked,) = (project.folder / ".nox").glob("transformers-5-0*")
    (marked / "compat-is-installing").touch()
    assert "cut short" in project.call("-R", "-t", "5.0", module="nox").stderr
    assert project.call("-r", "-t", "5.0", module="nox").returncode == 0

    project.write("4.58")
    assert project.call("-s", "own", module="nox").returncode == 0
    assert "There is no transformers 4.58" in project.call(module="nox").stderr


def bisected(project, *options, condition="tuple(map(int, release.split('.'))) >= (5, 14, 1)"):
    project.write("5.0", script=f"sys.exit({condition})")
    return project.call("bisect", *options)


@pytest.fixture
def offered(project):
    project.offer("transformers", *(release for release in recorded_releases("transformers") if release.major == 5))
    return project


def test_bisect_takes_few_installs_and_steps_over_what_does_not_install(offered):
    os.remove(next(offered.index.glob("transformers-5.13.1-*")))
    done = bisected(offered, "--good", "5.0", "--bad", "5.27.1")
    assert done.stdout.startswith("First bad release: 5.14.1\nLast good release: 5.14.0\n"), done.stderr
    assert done.stderr.count("transformers-5") <= 2 + 6 + 1
    assert "5.13.1-torch-2.15.0-py3.15: could not install" in done.stderr


def test_bisect_says_what_it_could_not_try_and_what_changed(offered):
    os.remove(next(offered.index.glob("transformers-5.14.0-*")))
    done = bisected(offered, "--good", "5.13", "--bad", "5.14", "--", "python", "script.py")
    assert "may be in one of them: 5.14.0" in done.stdout
    assert "crop-zero" in done.stdout


@pytest.mark.parametrize(
    ("good", "bad", "message"), [("5.15", "5.16", "5.15.1, fails"), ("5.1", "5.2", "5.2.0, passes")]
)
def test_bisect_checks_both_ends_first(offered, good, bad, message):
    done = bisected(offered, "--good", good, "--bad", bad)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_bisecting_torch(offered):
    offered.offer("torch", "2.10.0", "2.11.0", "2.12.0", "2.12.1")
    done = bisected(
        offered, "--package", "torch", "--good", "2.10", "--bad", "2.13", condition="version('torch') > '2.12.0'"
    )
    assert done.stdout.startswith("First bad release: 2.12.1\n"), done.stderr
    assert done.stderr.count("transformers-5.27.1-") == done.stderr.count("transformers-")


@pytest.mark.parametrize(("files", "expected"), [([], "a project"), (["pyproject.toml"], "ci")])
def test_a_file_in_a_subfolder_is_for_the_nearest_project(project, files, expected):
    (project.folder / "ci").mkdir()
    for name in files:
        (project.folder / "ci" / name).touch()
    project.write("5.0.0", run=f"python -c \"import os; assert os.path.basename(os.getcwd()) == '{expected}'\"")
    (project.folder / "matrix.yaml").rename(project.folder / "ci" / "cells.yaml")
    assert project.call("run", "-f", "ci/cells.yaml").returncode == 0


def test_uv_run_does_not_put_the_locked_versions_in_the_cell(project):
    (project.folder / "pyproject.toml").write_text(
        '[project]\nname = "own"\nversion = "1"\nrequires-python = ">=3.15"\ndependencies = ["transformers==5.2.0"]'
    )
    project.write(
        "5.0", script="assert release == '5.0.0'", run=json.dumps([find_uv_bin(), "run", "python", "script.py"])
    )
    assert statuses(report_of(project)) == ["passed"]
    project.write("5.0", run=json.dumps([find_uv_bin(), "pip", "install", "transformers==5.2.0"]))
    assert "replaced the cell's versions: transformers is 5.2.0" in report_of(project)["cells"][0]["note"]


@pytest.mark.skipif(sys.platform == "win32", reason="it runs a shell script")
def test_a_script_gets_the_cells_pytest_or_the_cell_fails(project, monkeypatch):
    outer = project.folder / "outer"
    (outer / "transformers").mkdir(parents=True)
    (outer / "transformers" / "__init__.py").touch()
    (outer / "pytest").write_text(f"#!{sys.executable}\nimport transformers")
    (outer / "pytest").chmod(0o755)
    monkeypatch.setenv("PATH", f"{outer}{os.pathsep}{os.environ['PATH']}")
    project.write("5.0", run="bash -c pytest")
    assert f"imported {outer}/transformers/__init__.py, not the cell's own" in report_of(project)["cells"][0]["note"]
    project.offer("pytest", "9.0", sources={"__init__": "def main(): import transformers"}, command="pytest:main")
    assert statuses(report_of(project)) == ["passed"]


def test_tests_may_start_other_releases_themselves(project):
    (project.folder / "other" / "transformers").mkdir(parents=True)
    (project.folder / "other" / "transformers" / "__init__.py").touch()
    script = (
        "import subprocess, transformers; subprocess.run([sys.executable, '-c', 'import transformers'], cwd='other')"
    )
    project.write("5.0", script=script)
    assert statuses(report_of(project)) == ["passed"]
