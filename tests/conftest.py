import os
import zlib
from importlib import metadata

import pytest

pytest.register_assert_rewrite("oracle", "driving", "observing")
os.environ.pop("PYTEST_ADDOPTS", None)  # they are for this run, not for those that tests start

# A cell is in the matrix for what these show, so they are part of every sample.
IN_EVERY_SAMPLE = ("tests/changes/", "tests/imports/test_backports.py", "tests/forward/test_families.py")


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run a quarter of most tests, which depends on the release")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("sample"):
        return
    release = metadata.version("transformers")

    def is_chosen(item):
        is_drawn = zlib.crc32(f"{release} {item.nodeid}".encode()) % 4 == 0
        return is_drawn or item.nodeid.startswith(IN_EVERY_SAMPLE) or "same_everywhere" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)
