"""A checkpoint that one release saved, loaded by every other."""

import json
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("travel.py")
CELLS = [("2.8.0", "1.4.0"), ("3.5.1",), ("4.30.2",), ("4.46.3",), ("4.57.6",), ("5.0.0",), ("5.27.1",)]


@pytest.fixture(scope="module")
def saved(python_on, tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    for cell in CELLS:
        python_on(*cell)(SCRIPT, "save", root / cell[0] / "saved.json", root / cell[0])
    return sorted(root.iterdir())


def fault(expected, found):
    if "refused" in found:
        return None if found["rightly"] else found["refused"]
    if "logits" not in expected or found["dtype"] != expected["dtype"]:
        return None if found == expected else f"{found} is not {expected}"[:200]
    error = max(abs(a - b) for a, b in zip(found["logits"], expected["logits"], strict=True))
    return None if error <= 1e-4 * max(map(abs, expected["logits"])) else f"the logits are off by {error}"


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell[0])
def test_the_same_logits_and_ids_or_a_refusal_of_what_the_release_lacks(python_on, saved, tmp_path, cell):
    python_on(*cell)(SCRIPT, "load", tmp_path / "loaded.json", *saved)
    loaded, faults = json.loads((tmp_path / "loaded.json").read_text()), {}
    for folder in saved:
        expected = json.loads((folder / "saved.json").read_text())
        assert "logits" in loaded[folder.name]["gpt2"]
        faults.update(
            {(folder.name, name): fault(expected[name], found) for name, found in loaded[folder.name].items()}
        )
    assert {case: text for case, text in faults.items() if text} == {}
