"""Every Python example in the manual runs, and every exported name is in it."""

import re
from importlib import import_module

import pytest
import tiny
from driving import ROOT, needs_hub, python
from oracle import assert_close

FILES = {page.name: page for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"))}
PAGES = {name: page.read_text(encoding="utf-8") for name, page in FILES.items()}
EXAMPLES = {
    f"{name} {number}": code
    for name, text in sorted(PAGES.items())
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL), 1)
}
# The first release that an example can run on, where that is not the first of all.
FIRST_RELEASE = {"README.md 1": "4.23", "imports.md 2": "4.4", "layers.md 1": "4.36"}


def run(name):
    if tiny.released(before=FIRST_RELEASE.get(name, "0")):
        pytest.skip(f"this example is for {FIRST_RELEASE[name]} and later")
    scope = {"__name__": "example"}
    exec(EXAMPLES[name], scope)
    return scope


@needs_hub
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    code = EXAMPLES[name]
    monkeypatch.chdir(tmp_path)
    if "\ndef test_" in code:
        (tmp_path / "test_example.py").write_text(code)
        assert " passed" in python("-m", "pytest", "-p", "compat.testing.plugin").stdout
    elif "add_sessions" in code:
        pytest.importorskip("nox", reason="the matrix extra is not among a cell's packages")
        (tmp_path / "noxfile.py").write_text(code)
        (tmp_path / "matrix.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGES["matrix.md"], re.DOTALL)[1])
        assert "transformers-4.30.2-" in python("-m", "nox", "--list").stdout
    else:
        assert len(run(name)) > 2


@needs_hub
def test_before_and_after_agree():
    before, after = run("README.md 1"), run("README.md 2")
    real = after["endings"]["attention_mask"] == 1
    assert_close(after["logits"][real], before["logits"][real])


@pytest.mark.parametrize("package", ["", ".torch", ".legacy", ".testing"])
def test_every_exported_name_is_explained(package):
    code = " ".join(re.findall(r"`[^`\n]+`", "".join(PAGES[name] for name in PAGES if name != "api.md")))
    assert set(import_module("compat" + package).__all__) <= set(re.findall(r"\w+", code))


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            target = FILES[name].parent / (path or name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)], name
