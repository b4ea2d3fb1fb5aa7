"""What a type checker, and so an editor, makes of the public calls."""

import ast

from driving import ROOT
from mypy import api

USE = """
from typing import assert_type

import torch

import compat

model = torch.nn.Identity()
output = compat.forward(model, [1, 2])
assert_type(output.cache.repeat(2), compat.KVCache)
assert_type(output.logits, torch.Tensor)
assert_type(compat.generate(model, [1, 2], cache=output.cache).cache.drop(1).length, int)
assert_type(next(iter(compat.stream(model, [1, 2]))), torch.Tensor)
assert_type(compat.describe(model).num_layers, int | None)
assert_type(compat.features.cache_keyword, str)
output.cache.repeat("2")
compat.froward
"""


def test_results_are_inferred_and_mistakes_found(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (tmp_path / "use.py").write_text(USE)
    report, _, _ = api.run(["--no-error-summary", str(tmp_path / "use.py")])
    assert [line.split()[-1] for line in report.splitlines()] == ["[arg-type]", "[attr-defined]"], report


def test_few_annotations_are_a_bare_any():
    nodes = [node for file in (ROOT / "compat").rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    annotations = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    written = [ast.unparse(annotation) for annotation in annotations if annotation is not None]
    assert written.count("Any") < 0.08 * len(written)
