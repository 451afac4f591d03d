"""Programs written against the first release keep working."""

import pytest

from integration_tests import checkouts


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch", "numpy"])
def test_released_names_and_keys(backend):
    checkouts.assert_tests_pass("released_api.py", backend)
