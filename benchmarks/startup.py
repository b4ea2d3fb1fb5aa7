"""What is paid once: the import, a model's probes, and the commands."""

import subprocess
import sys
import tempfile
from pathlib import Path

import plain
from measuring import compare, row, seconds

import compat


def probes():
    """Against one plain step of the tiny model. A new subclass has no findings yet, whatever its parent has."""
    model, ids = plain.tiny(), plain.ids(1, 16)
    step = plain.step_and_undo(model, ids[:, :1], plain.step(model, ids, None))
    for name, own in (
        ("tiny GPT-2", model),
        ("GPT-2", plain.real(plain.GPT2)),
        ("SmolLM2-135M", plain.real(plain.CHAT)),
        ("t5-small", plain.real(plain.T5)),
    ):

        def probe(own=own):
            other = object.__new__(type("Unseen", (type(own),), {"__module__": type(own).__module__}))
            vars(other).update(vars(own))
            compat.probe(other)

        compare(f"First call's probes, {name}, against one step", probe, lambda: [step() for _ in range(100)], per=100)
    real = plain.real(plain.DISTILGPT2)
    row(
        "`verify`, distilgpt2, against one call",
        1e3 * seconds(lambda: compat.verify(real)),
        1e3 * seconds(lambda: real(ids)),
        "ms",
    )


def _python(*arguments):
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def commands():
    imports = "from transformers import GPT2Model"
    compare(
        "`import compat`, against `packaging.version`",
        _python("-c", "import compat"),
        _python("-c", "import packaging.version"),
    )
    compare(
        "`compat changes`, against `packaging.version`",
        _python("-m", "compat", "changes", "4.46", "5.27"),
        _python("-c", "import packaging.version"),
    )
    compare("`compat doctor`, against importing a model", _python("-m", "compat", "doctor"), _python("-c", imports))
    compare(
        "An import from `compat.transformers`",
        _python("-c", "from compat.transformers import GPT2Model"),
        _python("-c", imports),
    )
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(imports)
        compare("`compat run`, a script that imports a model", _python("-m", "compat", "run", script), _python(script))
