"""What is paid once: the import, a model's probes, and the commands."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import plain
from measuring import compare, row, seconds

import compat
from compat.testing import tiny_model


def probes():
    """Against one plain step of a tiny model of the same class."""
    ids = plain.ids(1, 16) % 60
    for name, family, model in (
        ("tiny GPT-2", "gpt2", plain.tiny()),
        ("GPT-2", "gpt2", plain.real(plain.GPT2)),
        ("SmolLM2-135M", "llama", plain.real(plain.CHAT)),
        ("t5-small", "t5", plain.real(plain.T5)),
    ):
        tiny, token = tiny_model(family), ids[:, :1]
        keywords = {"decoder_input_ids": token, "encoder_outputs": tiny.encoder(ids)} if family == "t5" else {}

        def probe(model=model):  # a new subclass has no findings yet, whatever its parent has
            other = object.__new__(type("Unseen", (type(model),), {"__module__": type(model).__module__}))
            vars(other).update(vars(model))
            compat.probe(other)

        def steps(tiny=tiny, inputs=keywords or {"input_ids": token}):
            cache = None
            for _ in range(20):
                cache = tiny(**inputs, use_cache=True, **{plain.KEYWORD: cache})[plain.KEYWORD]

        compare(f"First call's probes, {name}, against one tiny step", probe, steps, per=20)
    real = plain.real(plain.DISTILGPT2)
    row(
        "`verify`, distilgpt2, against one call",
        1e3 * seconds(lambda: compat.verify(real)),
        1e3 * seconds(lambda: real(ids)),
        "ms",
    )


def _python(*arguments):
    """With its bytecode cached, as after an ordinary install."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], env=variables, check=True, capture_output=True
    )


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
