import pytest

from integration_tests.checkouts import PROJECT
from tools.wheel import build_wheel


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The checkout's wheel, built once."""
    return build_wheel(PROJECT, tmp_path_factory.mktemp("dist"))
