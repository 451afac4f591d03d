import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from tools.wheel import build_wheel


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The checkout's wheel, built once."""
    return build_wheel(PROJECT, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def source(tmp_path):
    """The working files in a repository, whether or not they are committed."""
    source = tmp_path / "source"
    checkouts.copy_from_root(
        source,
        *("keras", "keras_cudnn", "patches", "tools", "pip_build.py"),
        *("pyproject.toml", "setup.cfg", "LICENSE"),
        *(".gitattributes", ".gitignore", ".pre-commit-hooks.yaml"),
    )
    checkouts.commit_everything(source)
    return source
