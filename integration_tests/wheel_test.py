"""The real wheel, and each way to install it without a network."""

import shutil
import sys

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import package_only
from integration_tests.checkouts import python
from tools import series

INFO = f"keras-{PROJECT.wheel_version}.dist-info"
INSTALLERS = {
    "pip": ["pip", "install", "--no-compile"],
    "uv": ["uv", "pip", "install", "--python", sys.executable],
}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """An empty cache, and the two files that a build needs, carried over."""
    directory = tmp_path_factory.mktemp("offline")
    for pin in PROJECT.release, PROJECT.setuptools:
        (directory / pin.filename).write_bytes(pin.read())
    return {
        "KERAS_RELEASE_ARCHIVE": directory / PROJECT.release.filename,
        "XDG_CACHE_HOME": directory,
    }


def install(installer, directory, what, **options):
    return python(
        *("-m", *INSTALLERS[installer], "--no-cache-dir", "--no-deps"),
        *("--no-index", "--target=site", what),
        cwd=directory,
        **options,
    )


def test_is_the_patched_release_and_the_command(wheel):
    with series.assembled(PROJECT, PROJECT.patches) as tree:
        sources = series.read_files(tree, "keras")
        version = checkouts.git(tree, "show", "release:keras/src/version.py")
        release_metadata = (tree / "PKG-INFO").read_bytes()
    sources |= series.read_files(ROOT, "keras_cudnn")
    files = checkouts.wheel_contents(wheel)
    assert package_only(files) == {
        name.replace("keras/api/", "keras/"): content
        for name, content in sources.items()
        if not name.endswith("_test.py")
    }
    assert files["keras/src/version.py"].decode().strip() == version
    assert PROJECT.wheel_version.startswith(f"{PROJECT.version}+cudnn.")
    assert files[f"{INFO}/METADATA"] == release_metadata.replace(
        f"Version: {PROJECT.version}".encode(),
        f"Version: {PROJECT.wheel_version}".encode(),
    )
    assert files[f"{INFO}/LICENSE"] == (ROOT / "LICENSE").read_bytes()


@pytest.mark.parametrize(
    "installer, route", [("pip", "git"), ("uv", "directory"), ("pip", "sdist")]
)
def test_offline_install(wheel, source, offline, tmp_path, installer, route):
    what = f"git+file://{source}" if route == "git" else source
    if route == "sdist":
        program = "from tools import backend; print(backend.build_sdist('..'))"
        what = python("-c", program, cwd=source, env=offline).strip()
    install(installer, tmp_path, what, env=offline)
    installed = checkouts.contents(tmp_path / "site")
    expected = checkouts.wheel_contents(wheel)
    assert package_only(installed) == package_only(expected)
    assert installed[f"{INFO}/METADATA"] == expected[f"{INFO}/METADATA"]
    assert b"keras_cudnn.__main__" in installed["bin/keras-cudnn"]


def test_installed_setuptools_serves_offline(wheel, source, offline, tmp_path):
    archive = shutil.copy(offline["KERAS_RELEASE_ARCHIVE"], tmp_path)
    settings = {"KERAS_RELEASE_ARCHIVE": archive, "XDG_CACHE_HOME": tmp_path}
    install("pip", tmp_path, source, env=settings | {"PIP_NO_INDEX": 1})
    installed = package_only(checkouts.contents(tmp_path / "site"))
    assert installed == package_only(checkouts.wheel_contents(wheel))


def test_wheel_is_reproducible(wheel, source):
    python("pip_build.py", cwd=source)
    assert (source / "dist" / wheel.name).read_bytes() == wheel.read_bytes()


def test_build_error_has_no_traceback(source, offline, tmp_path):
    (source / "patches/0000-stray.patch").write_text("Only words\n")
    output = install("pip", tmp_path, source, env=offline, succeeds=False)
    assert "patches/0000-stray.patch" in output
    assert "Traceback" not in output
