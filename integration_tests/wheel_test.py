"""Installing the real series with pip and uv, from outside the checkout."""

import sys

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import package_only
from integration_tests.checkouts import python
from tools.wheel import build_wheel

INSTALLERS = {
    "pip": ["pip", "install", "--no-compile"],
    "uv": ["uv", "pip", "install", "--python", sys.executable],
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(PROJECT, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def source(tmp_path):
    """The working files in a repository, whether or not they are committed."""
    source = tmp_path / "source"
    checkouts.copy_from_root(
        source,
        *("keras", "patches", "tools", "pip_build.py", "pyproject.toml"),
        *("LICENSE", ".gitattributes", ".gitignore"),
    )
    checkouts.commit_everything(source)
    return source


def install(installer, directory, *arguments, **options):
    return python(
        *("-m", *INSTALLERS[installer], "--no-cache-dir", "--no-deps"),
        *("--target=site", *arguments),
        cwd=directory,
        **options,
    )


def installed(directory):
    return package_only(checkouts.contents(directory / "site"))


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("scheme", ["", "git+file://"])
def test_install_gives_the_wheel(wheel, source, tmp_path, installer, scheme):
    install(installer, tmp_path, f"{scheme}{source}")
    assert installed(tmp_path) == package_only(checkouts.wheel_contents(wheel))
    assert (tmp_path / f"site/keras-{PROJECT.wheel_version}.dist-info").is_dir()


def test_source_distribution_installs_offline(wheel, source, tmp_path):
    program = "from tools import backend; print(backend.build_sdist('..'))"
    sdist = python("-c", program, cwd=source).strip()
    install("pip", tmp_path, "--no-index", sdist)
    assert installed(tmp_path) == package_only(checkouts.wheel_contents(wheel))


def test_build_error_has_no_traceback(source, tmp_path):
    (source / "keras/stray.py").touch()
    output = install("pip", tmp_path, source, succeeds=False)
    assert "keras/stray.py" in output
    assert "Traceback" not in output


def test_wheel_is_reproducible(wheel, tmp_path):
    assert build_wheel(PROJECT, tmp_path).read_bytes() == wheel.read_bytes()


def test_only_the_distribution_has_a_local_version(wheel):
    files = checkouts.wheel_contents(wheel)
    stock = PROJECT.release.files()
    version_module = "keras/src/version.py"
    assert files[version_module] == stock[version_module].content
    metadata = files[f"keras-{PROJECT.wheel_version}.dist-info/METADATA"]
    suffix = f"+cudnn.{PROJECT.revision}".encode()
    assert suffix in metadata
    assert metadata.replace(suffix, b"") == stock["PKG-INFO"].content
