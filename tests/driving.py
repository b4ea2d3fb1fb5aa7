"""One way for tests to call compat on decoder-only and encoder-decoder models alike."""

import os
import subprocess
import sys
from pathlib import Path

import oracle

import compat

ROOT = Path(__file__).parent.parent


def step(model, ids, cache=None, mask=None, **keywords):
    if oracle.is_seq2seq(model):
        source = oracle.SOURCE.expand(len(ids), -1)
        return compat.forward(
            model, source, decoder_input_ids=ids, decoder_attention_mask=mask, cache=cache, **keywords
        )
    return compat.forward(model, ids, attention_mask=mask, cache=cache, **keywords)


def python(*arguments, path=(), check=True):
    """Run a fresh interpreter with `path` in front of this checkout."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT, ROOT / "tests"]))}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done
