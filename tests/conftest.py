import pytest

pytest.register_assert_rewrite("oracle", "driving", "observing")
