"""Old releases' own model files, and a script of 2020, on later releases."""

import json
from pathlib import Path

import pytest

import compat

SCRIPT = Path(__file__).with_name("old_code.py")
FAMILIES = {
    "4.28.1": "llama gpt2 t5 bert bloom",
    "4.31.0": "bart opt gpt_bigcode",
    "4.36.2": "llama mistral mixtral roberta",
    "4.44.2": "gemma2 phi3 jamba",
    "4.49.0": "llama gemma2 gpt_neox",
    "4.53.3": "gemma3_text bart t5",
    "4.57.6": "llama gpt2 bert",
    "5.0.0": "llama mixtral t5",
    "5.13.0": "llama bart",
    "5.27.1": "llama gpt2 bart",
}


@pytest.fixture(scope="module")
def exported(python_on, tmp_path_factory):
    root = tmp_path_factory.mktemp("old_code")
    for release, families in FAMILIES.items():
        python_on(release)(SCRIPT, "export", root, *families.split())
    return root


@pytest.mark.parametrize("way", ["load_model", "remote", "vendored"])
@pytest.mark.parametrize("release", ["4.57.6", "5.27.1"])
def test_model_code_gives_the_numbers_of_its_own_release(python_on, exported, tmp_path, release, way):
    folders = sorted(exported.glob("*_4_*" if release == "4.57.6" else "*"))
    python_on(release)(SCRIPT, "check", tmp_path / "report.json", way, *folders)
    report = json.loads((tmp_path / "report.json").read_text())
    assert len(report) >= 24
    assert {name: faults for name, faults in report.items() if faults} == {}


@pytest.mark.parametrize("stated", [["--written-for", "2.8"], []])
def test_a_script_of_2020_prints_what_it_printed(python_on, tmp_path, stated):
    import torch
    from huggingface_hub import hf_hub_download

    # In the files that 2.8 can read, and in half precision, which it does not keep.
    model = compat.load_model("distilbert/distilgpt2").half()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    for name in ("config.json", "vocab.json", "merges.txt"):
        (tmp_path / name).write_bytes(Path(hf_hub_download("distilbert/distilgpt2", name)).read_bytes())
    script = Path(__file__).parents[1] / "data" / "script_of_2020.py"
    then = python_on("2.8.0", "1.4.0")(script, tmp_path).stdout
    now = python_on("5.27.1")("-m", "compat", "run", *stated, script, tmp_path)
    assert "' at dawn.' -" in then
    if not stated:  # the script shows that it is from before 4.0, but not that it is from before 3.0
        then, now.stdout = ([text.splitlines()[i] for i in (0, 2, 4)] for text in (then, now.stdout))
    assert now.stdout == then
    assert "tuple-outputs: Has models return tuples. Use `compat.forward`." in now.stderr
