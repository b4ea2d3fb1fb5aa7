"""Each public name has a complete docstring, and the reference shows it."""

import ast
import runpy
import textwrap

import pytest
from driving import ROOT

SCRIPT = runpy.run_path(str(ROOT / "sweeps" / "api_page.py"))
PUBLIC = dict(SCRIPT["public_objects"]())
FUNCTIONS = [path for path, found in PUBLIC.items() if found.is_function]


def test_the_reference_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "run: python sweeps/api_page.py"
    assert {"compat.forward", "compat.KVCache.repeat", "compat.features.evidence", "compat.torch.load"} <= {*FUNCTIONS}


@pytest.mark.parametrize("path", FUNCTIONS)
def test_a_docstring_covers_the_arguments_the_result_and_the_errors(path):
    function = PUBLIC[path]
    sections = {section.kind.value: section.value for section in function.docstring.parsed}
    described = [item.name.lstrip("*") for item in sections.get("parameters", ())]
    assert described == [parameter.name for parameter in SCRIPT["parameters"](function)]
    assert ("returns" in sections) == (str(function.returns) != "None")
    tree = ast.parse(textwrap.dedent(function.source))
    raised = {ast.unparse(node.exc.func) for node in ast.walk(tree) if isinstance(node, ast.Raise) and node.exc}
    assert {name for name in raised if name.endswith("Error")} <= {
        str(e.annotation) for e in sections.get("raises", ())
    }
