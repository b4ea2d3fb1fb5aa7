"""Writes cache files with the installed release, for other cells to resume. Existing files must never be rewritten.

Run it from the repository's root: PYTHONPATH=tests python tests/data/record_caches.py FAMILY...
"""

import sys
from pathlib import Path

import tiny
from driving import step

import compat
from compat.testing import tiny_model

for family in sys.argv[1:]:
    model = tiny_model(family)
    cache = step(model, tiny.prompts(2, 9)[:, :6], mask=tiny.mask("111111", "001111")).cache
    cache.save(Path(__file__).with_name(f"v1-{family}-{compat.versions.transformers}.safetensors"))
