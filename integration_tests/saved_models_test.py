"""Models move between this build, stock Keras and the first release."""

import os
import shutil

import numpy as np
import pytest

from integration_tests import checkouts
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import git
from integration_tests.checkouts import unpack_release

SCRIPT = ROOT / "integration_tests" / "saved_models.py"
FIRST_RELEASE = "9b13931"
# The file format is the same on all backends, and each costs six imports.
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
    assert not np.allclose(*saved["stateful.keras"])
    for name in saved:
        np.testing.assert_allclose(
            loaded[name], saved[name], atol=1e-5, err_msg=name
        )


def unpack_first_release(directory):
    history = git(ROOT, "rev-list", "HEAD") if (ROOT / ".git").exists() else ""
    if f"\n{FIRST_RELEASE}" not in f"\n{history}":
        pytest.skip(f"Needs a full clone, with commit {FIRST_RELEASE}.")
    source = directory.with_name("source")
    git(ROOT, "archive", f"--output={source}.zip", FIRST_RELEASE)
    shutil.unpack_archive(f"{source}.zip", source)
    wheel = checkouts.python("pip_build.py", cwd=source).strip()
    shutil.unpack_archive(wheel, directory, "zip")


@pytest.mark.parametrize("unpack", [unpack_release, unpack_first_release])
def test_models_go_both_ways(patched, tmp_path, unpack):
    other = tmp_path / "other"
    unpack(other)
    run_with(other, "save", "theirs")
    run_with(patched, "load", "theirs", "save", "ours")
    run_with(other, "load", "ours")
    assert_same_predictions(tmp_path / "theirs")
    assert_same_predictions(tmp_path / "ours")
