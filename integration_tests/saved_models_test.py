"""Models move between this build, stock Keras and the first release."""

import os
import shutil

import numpy as np
import pytest

from integration_tests import checkouts
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import git

SCRIPT = ROOT / "integration_tests" / "saved_models.py"
FIRST_RELEASE = "9b13931"
# The file format is the same on all backends, and each costs five imports.
BACKEND = os.environ.get("KERAS_BACKEND", "torch")


@pytest.fixture
def patched(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "patched", "zip")
    return tmp_path / "patched"


def run_with(build, *steps):
    environment = {"KERAS_BACKEND": BACKEND, "PYTHONPATH": build}
    output = checkouts.python(SCRIPT, *steps, cwd=build.parent, env=environment)
    assert f"Imported {build / 'keras/__init__.py'}" in output


def assert_same_predictions(directory):
    saved = dict(np.load(directory / "save.npz"))
    loaded = dict(np.load(directory / "load.npz"))
    assert not np.allclose(*saved["stateful"])
    for name in saved:
        np.testing.assert_allclose(
            loaded[name], saved[name], atol=1e-5, err_msg=name
        )


def test_to_and_from_stock_keras(patched, tmp_path):
    stock = tmp_path / "stock"
    checkouts.unpack_release(stock)
    run_with(stock, "save", "from_stock")
    run_with(patched, "load", "from_stock", "save", "from_patched")
    run_with(stock, "load", "from_patched")
    assert_same_predictions(tmp_path / "from_stock")
    assert_same_predictions(tmp_path / "from_patched")


def test_from_the_first_release(patched, tmp_path):
    history = git(ROOT, "rev-list", "HEAD") if (ROOT / ".git").exists() else ""
    if f"\n{FIRST_RELEASE}" not in f"\n{history}":
        pytest.skip(f"Needs a full clone, with commit {FIRST_RELEASE}.")
    git(ROOT, "archive", f"--output={tmp_path / 'source.zip'}", FIRST_RELEASE)
    shutil.unpack_archive(tmp_path / "source.zip", tmp_path / "source")
    wheel = checkouts.python("pip_build.py", cwd=tmp_path / "source").strip()
    shutil.unpack_archive(wheel, tmp_path / "released", "zip")
    run_with(tmp_path / "released", "save", "models")
    run_with(patched, "load", "models")
    assert_same_predictions(tmp_path / "models")
