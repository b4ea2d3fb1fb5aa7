"""The pytest plugin, and the comparison of what it records."""

import os
import subprocess
import sys

import numpy
import pytest
import torch

from compat import InputError
from compat.matrix.cells import Cell
from compat.matrix.drift import compare
from compat.matrix.results import CellResult, Status
from compat.testing import tiny_model as build
from compat.testing.values import record


def pytest_on(folder, source):
    (folder / "test_it.py").write_text("import sys, pytest\n" + source)
    variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "compat.testing.plugin", "--strict-markers", "-rs"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True).stdout


def test_it_costs_nothing_until_it_is_used(tmp_path):
    loaded = "sorted(name for name in sys.modules if name.startswith(('compat', 'torch', 'transformers', 'numpy')))"
    source = f"def test(): assert {loaded} == ['compat_pytest_plugin']"
    assert "1 passed" in pytest_on(tmp_path, source)


@pytest.mark.parametrize("place", ["tests", "."])
def test_a_projects_own_compat_module_is_not_hidden(tmp_path, place):
    (tmp_path / "tests").mkdir()
    (tmp_path / place / "compat.py").write_text("OWN = 1")
    source = "import compat\ndef test(same_everywhere): assert same_everywhere(compat.OWN) == 1"
    (tmp_path / "tests" / "test_it.py").write_text(source)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_marker_skips_by_feature(tmp_path):
    markers = ['"list_index_is_tuple"', "list_index_is_tuple=False", '"list_index_is_tupel"']
    source = "\n".join(
        f"@pytest.mark.needs_feature({marker})\ndef test_{i}(): pass" for i, marker in enumerate(markers)
    )
    printed = pytest_on(tmp_path, source)
    assert "1 passed, 1 skipped, 1 error" in printed
    assert "Did you mean 'list_index_is_tuple'" in printed


def test_a_tiny_model_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    assert build("gpt2", n_layer=1).config.n_layer == 1
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(InputError, match="Did you mean 'llama'"):
        build("lama")


def test_wrong_values(same_everywhere):
    with pytest.raises(InputError, match="not a object"):
        same_everywhere([object()])
    with pytest.raises(InputError, match="Pass a slice"):
        same_everywhere(torch.zeros(1001, 1000))
    assert same_everywhere(7, "seven") == 7
    with pytest.raises(InputError, match="already"):
        same_everywhere(7, "seven")


def drifts(folder, *values):
    results = [
        CellResult(Cell(f"5.{i}.0", "2.13.0", "3.11"), Status.PASSED, folder / str(i)) for i in range(len(values))
    ]
    for result, value in zip(results, values):
        record(str(result.values), "test", value, 1e-4)
    return [(drift.after.cell.transformers, drift.difference) for drift in compare(results).drifts]


NAN, LOW = float("nan"), torch.finfo(torch.float32).min


@pytest.mark.parametrize(
    ("one", "other", "difference"),
    [
        (torch.tensor([100.0, 0.0]), torch.tensor([100.0, 0.005]), None),
        (torch.tensor([[1.0, 2.0]]), numpy.array([[1.0, 2.0]], "float32"), None),
        ([NAN, -float("inf")], (NAN, -float("inf")), None),
        (torch.tensor([100.0, 0.0]), torch.tensor([100.0, 0.5]), "0 became 0.5"),
        (torch.tensor([LOW, 1.0]), torch.tensor([LOW, 2.0]), "1 became 2"),
        ([1.0, 2.0], [1.0, NAN], "2 became nan"),
        (torch.tensor([50000, 7]), torch.tensor([50001, 7]), "at [0], 50000 became 50001"),
        (torch.ones(2, 1), torch.ones(2), "at shape, '[2, 1]' became '[2]'"),
        (torch.ones(2), torch.ones(2).half(), "at dtype"),
        ({"ids": [1, 2]}, {"ids": [1]}, "at ids, [1, 2] became [1]"),
        ([1, 2], {"input_ids": [1, 2]}, "[1, 2] became {'input_ids'"),
    ],
)
def test_what_counts_as_a_drift(tmp_path, one, other, difference):
    found = drifts(tmp_path, one, other)
    assert difference in found[0][1] if difference else not found


def test_small_steps_add_up_and_a_return_is_named_too(tmp_path):
    assert [release for release, _ in drifts(tmp_path, 1.0, 1.00008, 1.00016, 1.0)] == ["5.2.0", "5.3.0"]
