"""Cache files, also those that other releases wrote."""

import json
import os
import zlib

import numpy
import oracle
import pytest
import safetensors
import safetensors.numpy
import tiny
import torch
from driving import ROOT, continued, step
from oracle import assert_close

from compat import InputError, KVCache, UnsupportedError
from compat.testing import tiny_model

IDS = tiny.prompts(2, 9)
MASK = tiny.mask("111111111", "001111111")
FIXTURES = {path.name: path for path in sorted((ROOT / "tests" / "data").glob("v1-*.safetensors"))}


@pytest.fixture
def saved(tmp_path):
    step(tiny.build("gpt2"), IDS[:, :6]).cache.save(tmp_path / "cache", model_id="mine")
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "family", [family for family in tiny.EVERY_FAMILY if family != "mamba2" or tiny.released("4.48")]
)
def test_a_file_resumes_without_computing_more_than_the_cache_would(family, tmp_path):
    model = tiny.build(family)
    cache = step(model, IDS[:, :6]).cache
    cache.save(tmp_path / "cache")
    counter = oracle.TokenCounter(model)
    step(model, IDS[:, 6:], cache)
    columns = counter.columns
    output = step(model, IDS[:, 6:], KVCache.load(tmp_path / "cache"))
    assert counter.columns == 2 * columns or (family == "mamba2" and tiny.released(before="5.5"))  # it holds its config
    assert_close(output.logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("name", FIXTURES)
def test_version_1_files_of_other_releases(name):
    """tests/data/record_caches.py wrote these."""
    family = name.split("-")[1]
    if not tiny.present(family):
        assert KVCache.load(FIXTURES[name]).length == 6
        return
    model, cache = tiny_model(family), KVCache.load(FIXTURES[name])
    counter = oracle.TokenCounter(model)
    output = step(model, IDS[:, 6:], cache)
    if family in tiny.CACHING and cache.layers:  # T5 has none to save on 2.8
        assert (counter.tokens, counter.encoder_runs) == (2 * 3, 0)
    oracle.assert_rows_as_alone(model, output.logits, IDS, MASK)


def test_the_cache_of_generate(tmp_path):
    model = tiny.build("gpt2")
    first = continued(model, IDS, MASK, max_new_tokens=2)
    first.cache.save(tmp_path / "cache")
    second = continued(model, first.sequences, first.attention_mask, cache=KVCache.load(tmp_path / "cache"))
    assert second.sequences[:, 9:].tolist() == [oracle.greedy(model, row, 8) for row in (IDS[0], IDS[1, 2:])]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_every_dtype_comes_back_to_the_bit(tmp_path, dtype):
    cache = step(tiny.build("gpt2"), IDS).cache.detach().keep(5).to(dtype)
    cache.save(tmp_path / "cache")
    for first, second in zip(cache.layers, KVCache.load(tmp_path / "cache").layers):
        assert second.keys.dtype == dtype
        assert torch.equal(first.keys.double(), second.keys.double())


def test_a_write_that_fails_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        step(tiny.build("gpt2"), IDS).cache.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def with_header(data, change):
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    change(header)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data[8 + size :]


def claim_a_terabyte(header):
    last = max((entry for name, entry in header.items() if name[0] != "_"), key=lambda entry: entry["data_offsets"])
    last.update(dtype="U8", shape=[10**12], data_offsets=[last["data_offsets"][0], last["data_offsets"][0] + 10**12])


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda data: data[:-10], InputError, "cut short"),
        (lambda data: b"", InputError, "cut short"),
        (lambda data: b"\x80\x04some pickle", InputError, "not a cache file"),
        (lambda data: (2**60).to_bytes(8, "little") + data[8:], InputError, "cut short"),
        (lambda data: with_header(data, claim_a_terabyte), InputError, "cut short"),
        (lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:], InputError, "damaged"),
        (lambda data: safetensors.numpy.save({"weight": numpy.ones(2)}), InputError, "not a cache that compat saved"),
        (
            lambda data: with_header(data, lambda h: h["__metadata__"].update(version="2")),
            UnsupportedError,
            "version 2",
        ),
    ],
)
def test_a_file_that_cannot_be_read(saved, damage, error, cause):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(error, match=cause):
        KVCache.load(saved)


def test_a_file_whose_sizes_were_not_readable(saved):
    """Files for models with a deeply nested config have None for them."""
    with safetensors.safe_open(saved, "np") as opened:
        header = opened.metadata()
    arrays = safetensors.numpy.load_file(saved)
    header["cache"] = json.dumps({**json.loads(header["cache"]), "architecture": ["gpt2", None, None, None]})
    checksum = zlib.crc32(header["cache"].encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{list(array.shape)}".encode() + array.tobytes(), checksum)
    safetensors.numpy.save_file(arrays, str(saved), {**header, "crc32": f"{checksum:08x}"})
    model = tiny.build("gpt2")
    assert_close(step(model, IDS[:, 6:], KVCache.load(saved)).logits, oracle.logits(model, IDS)[:, 6:])


def test_a_file_of_another_model(saved):
    assert KVCache.load(saved, model_id="mine").length == 6
    with pytest.raises(InputError, match="'mine', not 'yours'"):
        KVCache.load(saved, model_id="yours")
    with pytest.raises(InputError, match="another architecture"):
        step(tiny.build("gpt2", n_layer=2), IDS, KVCache.load(saved))
    with pytest.raises(InputError, match="not a file"):
        KVCache.load(saved.parent / "absent")


@pytest.mark.skipif(os.name != "posix", reason="it sets a umask and a limit on file sizes")
def test_the_umask_decides_who_can_read_and_a_full_disk_is_an_os_error(tmp_path):
    import resource

    cache, before = step(tiny.build("gpt2"), IDS).cache, os.umask(0o027)
    try:
        cache.save(tmp_path / "cache")
    finally:
        os.umask(before)
    assert (tmp_path / "cache").stat().st_mode & 0o777 == 0o640
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="large"):
            cache.save(tmp_path / "other")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.name for file in tmp_path.iterdir()] == ["cache"]
