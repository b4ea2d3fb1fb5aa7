"""The records as a whole, and `compat changes`."""

import json
import re
import runpy

import pytest
from driving import ROOT, python
from packaging.version import Version

import compat
from compat._imports.backports import BACKPORTS
from compat.changes.names import places_of
from compat.changes.records import CHANGES, TOPICS
from compat.changes.releases import DATA, recorded_releases
from compat.cli import main
from compat.matrix.planning import read_matrix

CELLS = [cell for file in ("matrix.yaml", "tests/boundaries.yaml") for cell in read_matrix(ROOT / file).cells]


def test_every_record_has_one_test():
    tests = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests" / "changes").glob("test_*.py"))
    recorded = [change.id for records in TOPICS.values() for change in records]
    assert sorted(re.findall(r'@shows\("(.*?)".*\)\ndef test_', tests)) == sorted(recorded)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_cells_lie_on_both_sides(change):
    releases = [Version(getattr(cell, change.package)) for cell in CELLS]
    assert {change.holds_on(release) for release in releases if change.applies_to(release)} == {False, True}
    assert all(Version(edge) in recorded_releases(change.package) for edge in (change.since, change.until) if edge)
    assert all(hasattr(compat, name) for name in re.findall(r"`compat\.(\w+)", change.use))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_advice_reads_as_the_object_of_use(change):
    """`compat run` prints "Use ADVICE.", so the advice is a noun phrase and never a sentence of its own."""
    assert not re.match(r"none\b|`[^`]+` [a-z]+s\b", change.use)


@pytest.mark.parametrize("name", [name for name in BACKPORTS if places_of(name)])
def test_some_cell_has_the_original_of_each_backport(name):
    assert any(place.holds_on(cell.release()) for place in places_of(name) for cell in CELLS)


def test_the_page_is_current_and_the_data_small():
    script = runpy.run_path(str(ROOT / "sweeps" / "changes_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run: python sweeps/changes_page.py"
    assert sum(file.stat().st_size for file in DATA.iterdir()) < 300_000


def printed(capsys, *arguments):
    assert main(["changes", *arguments]) == 0
    return capsys.readouterr().out


def test_silent_changes_come_first(capsys):
    text = printed(capsys, "4.46", "5.27")
    order = ["4.46.3 to 5.27.1", "Silent", "layer-returns-tensor", "crop-zero", "Other changes", "adamw", "AdamW,"]
    assert sorted(order, key=text.index) == order
    # One is earlier, and the other came and went in between.
    assert "gpt2-cache-pairs" not in text
    assert "mask-utils-absent" not in text


def test_backwards_and_for_torch(capsys):
    assert "Was: It removes nothing.\n    Now: `cache.crop(0)` empties" in printed(capsys, "v5.14", "5.13.0")
    assert "floor-division" in printed(capsys, "1.12", "latest", "--package", "torch")
    assert "No change is recorded" in printed(capsys, "5.27.1", "5.27.1")
    assert "The records end at" in printed(capsys, "5.27", "9.0")


def test_names_as_json(capsys):
    names = {move["name"]: move for move in json.loads(printed(capsys, "4.55", "4.56", "--json"))["names"]}
    assert names["Conv1D"] == {"name": "Conv1D", "left": ["modeling_utils"], "homes": ["", "pytorch_utils"]}


@pytest.mark.parametrize(
    ("release", "message"),
    [("4.57.0", "Did you mean 4.57.6"), ("4.99", "no transformers 4.99"), ("x", "not a release")],
)
def test_a_wrong_release(capsys, release, message):
    assert main(["changes", release, "5.0"]) == 2
    assert message in capsys.readouterr().err


def test_it_needs_neither_library():
    script = (
        "import sys; from compat.cli import main; main(['changes', '4.46', '5.0']); sys.exit('torch' in sys.modules)"
    )
    assert "rope-parameters" in python("-c", script).stdout
