"""One way for tests to call compat on decoder-only and encoder-decoder models alike."""

import os
import subprocess
import sys
from pathlib import Path

import oracle
import pytest
import tiny

import compat

ROOT = Path(__file__).parent.parent
needs_hub = pytest.mark.skipif(tiny.released("4.6", "4.10"), reason="the pinned huggingface_hub cannot reach the Hub")


def step(model, ids, cache=None, mask=None, **keywords):
    if oracle.is_seq2seq(model):
        source = oracle.source_for(model, len(ids))
        return compat.forward(
            model, source, decoder_input_ids=ids, decoder_attention_mask=mask, cache=cache, **keywords
        )
    return compat.forward(model, ids, attention_mask=mask, cache=cache, **keywords)


def continued(model, ids, mask=None, call=None, **options):
    """`generate`, or `call`, with `ids` as the decoder's prompt and by default no end token."""
    call, options = call or compat.generate, {"max_new_tokens": 6, "eos_token_id": None, **options}
    if oracle.is_seq2seq(model):
        source = oracle.source_for(model, len(ids))
        return call(model, source, decoder_input_ids=ids, decoder_attention_mask=mask, **options)
    return call(model, ids, attention_mask=mask, **options)


def real_rows(output):
    """Each row's new tokens, without the padding after its end."""
    masks = output.attention_mask[:, -output.new_tokens.shape[1] :]
    return [row[mask == 1].tolist() for row, mask in zip(output.new_tokens, masks)]


def python(*arguments, path=(), check=True):
    """Run a fresh interpreter with `path` in front of this checkout."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT, ROOT / "tests"]))}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done
