"""Models move between stock Keras and this build, in both directions."""

import os
import zipfile

import numpy as np
import pytest

from integration_tests import checkouts
from tools.wheel import build_wheel

SCRIPT = checkouts.ROOT / "integration_tests" / "saved_models.py"
# The file format is the same on all backends, and each costs three imports.
BACKEND = os.environ.get("KERAS_BACKEND", "torch")


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    builds = tmp_path_factory.mktemp("builds")
    checkouts.unpack_release(builds / "stock")
    with zipfile.ZipFile(build_wheel(checkouts.PROJECT, builds)) as wheel:
        wheel.extractall(builds / "patched")
    return builds


def test_predictions_are_equal(builds, tmp_path):
    def run_with(build, *steps):
        environment = {"KERAS_BACKEND": BACKEND, "PYTHONPATH": builds / build}
        output = checkouts.python(SCRIPT, *steps, cwd=tmp_path, env=environment)
        assert f"Imported {builds / build / 'keras/__init__.py'}" in output

    run_with("stock", "save", "from_stock")
    run_with("patched", "load", "from_stock", "save", "from_patched")
    run_with("stock", "load", "from_patched")

    for origin in ("from_stock", "from_patched"):
        saved = dict(np.load(tmp_path / origin / "save.npz"))
        loaded = dict(np.load(tmp_path / origin / "load.npz"))
        assert not np.allclose(*saved["stateful"])
        for name in saved:
            np.testing.assert_allclose(
                loaded[name], saved[name], atol=1e-5, err_msg=f"{name} {origin}"
            )
