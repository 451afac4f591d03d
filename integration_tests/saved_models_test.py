"""Models move between this build, stock Keras and the earlier releases."""

import shutil

import numpy as np
import pytest

from integration_tests import checkouts
from integration_tests import warm
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import git
from integration_tests.checkouts import unpack_release

SCRIPT = ROOT / "integration_tests" / "saved_models.py"
RELEASES = ["9b13931", "d59233b", "75a1ab6"]


@pytest.fixture(scope="module")
def patched(wheel, tmp_path_factory):
    """This build, with the models that it saves in the folder `ours` by it."""
    build = tmp_path_factory.mktemp("saved_models") / "patched"
    shutil.unpack_archive(wheel, build, "zip")
    run_with(build, "save", "ours")
    return build


def run_with(build, *steps):
    """The file format is the same on all backends, so one is enough."""
    environment = {"PYTHONPATH": build}
    output = warm.python(
        SCRIPT, *steps, backend="torch", cwd=build.parent, env=environment
    )
    assert f"Imported {build / 'keras/__init__.py'}" in output


def names_that_differ(directory):
    saved = dict(np.load(directory / "save.npz"))
    loaded = dict(np.load(directory / "load.npz"))
    assert not np.allclose(*saved["stateful.keras"])
    return {n for n in saved if not np.allclose(loaded[n], saved[n], atol=1e-5)}


def unpack_earlier_release(commit, directory):
    history = git(ROOT, "rev-list", "HEAD") if (ROOT / ".git").exists() else ""
    if f"\n{commit}" not in f"\n{history}":
        pytest.skip(f"Needs a full clone, with commit {commit}.")
    source = directory.with_name("source")
    git(ROOT, "archive", f"--output={source}.zip", commit)
    shutil.unpack_archive(f"{source}.zip", source)
    wheel = checkouts.python("pip_build.py", cwd=source).strip()
    shutil.unpack_archive(wheel, directory, "zip")


@pytest.mark.parametrize("release", ["stock", *RELEASES])
def test_models_go_both_ways(patched, tmp_path, release):
    other, ours = tmp_path / "other", patched.with_name("ours")
    if release == "stock":
        unpack_release(other)
    else:
        unpack_earlier_release(release, other)
    run_with(other, "save", "theirs", "load", ours)
    # They all open such a model, but the older ones do not pass its masks on.
    files = {"propagating.keras", "propagating.h5", "propagating.weights.h5"}
    if release == "75a1ab6":
        files = {"propagating.weights.h5"}
    assert names_that_differ(ours) == files
    # One new process with no setting is enough to load our own files in.
    ours_too = ("load", ours) if release == "stock" else ()
    run_with(patched, "load", tmp_path / "theirs", *ours_too)
    # No earlier release noted the setting in a file of weights.
    unnoted = {"propagating.weights.h5"} if release == "75a1ab6" else set()
    assert names_that_differ(tmp_path / "theirs") == unnoted
    if ours_too:
        assert names_that_differ(ours) == set()
