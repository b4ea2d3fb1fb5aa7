import os

import pytest

pytest.register_assert_rewrite("oracle", "driving", "observing")
os.environ.pop("PYTEST_ADDOPTS", None)  # they are for this run, not for those that tests start
