"""Any sequence of operations leaves a cache that stands for its tokens."""

import tempfile
from pathlib import Path

import oracle
import pytest
import tiny
import torch
from driving import step
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from compat import KVCache

OPERATIONS = st.sampled_from(["forward", "padded forward", "keep", "drop", "repeat", "select", "save and load"])
FAMILIES = tiny.present("gpt2", "bart", "bloom", "mistral", "jamba")
MODELS = {family: tiny.build(family) for family in FAMILIES}


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(OPERATIONS, st.integers(0, 2**20)), min_size=3, max_size=7))
def test_any_sequence(family, operations):
    model, ids = MODELS[family], tiny.ids(2, 5)
    with torch.no_grad():
        cache, mask = step(model, ids).cache, torch.ones_like(ids)
        for operation, number in [*operations, ("forward", 1)]:
            rows, width = ids.shape
            if operation.endswith("forward"):
                new = tiny.ids(rows, 1 + number % 4, number)
                new_mask = (tiny.ids(*new.shape, number + 1) % 3 > 0 if "padded" in operation else new > 0).long()
                output = step(model, new, cache, new_mask)
                cache, ids, mask = output.cache, torch.cat([ids, new], 1), torch.cat([mask, new_mask], 1)
                oracle.assert_rows_as_alone(model, output.logits, ids, mask)
            elif operation in ("keep", "drop"):
                kept = number % (width + 1)
                cache = cache.keep(kept) if operation == "keep" else cache.drop(width - kept)
                ids, mask = ids[:, :kept], mask[:, :kept]
            elif operation == "save and load":
                with tempfile.TemporaryDirectory() as folder:
                    cache.save(Path(folder, "cache"))
                    cache = KVCache.load(Path(folder, "cache"))
            elif operation == "repeat" and rows <= 2:
                cache, ids, mask = cache.repeat(2), ids.repeat_interleave(2, 0), mask.repeat_interleave(2, 0)
            else:
                chosen = [(number >> shift) % rows for shift in range(2, 3 + number % 3)]
                cache, ids, mask = cache.select(chosen), ids[chosen], mask[chosen]
            assert (cache.batch_size, cache.length) == ids.shape
