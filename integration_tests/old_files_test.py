"""Files from older versions of Keras predict here what they predicted there."""

import json
import shutil

import pytest

from integration_tests import old_files
from integration_tests import warm
from integration_tests.checkouts import unpack_release
from tools.downloads import Pin
from tools.project import IMPORT_SHIM

# These cannot be installed beside this build, so they are only unpacked.
JUDGES = {
    "2.22.0": (
        "tf_keras",
        "tf_keras-2.22.0-py3-none-any.whl",
        "e091d0459e0f1a3bbbd5d596dd245a4fa81e3ab01c15a7d6c0467b76ea52dc22",
    ),
    "3.8.0": (
        "keras",
        "keras-3.8.0.tar.gz",
        "6289006e6f6cb2b68a563b58cf8ae5a45569449c5a791df6b2f54c1877f3f344",
    ),
    "3.15.1": (
        "keras",
        "keras-3.15.1.tar.gz",
        "92ae7c1dd7f61041953dc2d42253181ee099086f0b58ae36fcf98147a6f08a29",
    ),
}
MODELS = len(old_files.KERAS_2) + 2 * len(old_files.KERAS_3)


def run(*arguments, build, backend="torch"):
    return warm.python(
        *(old_files.__file__, *arguments),
        backend=backend,
        cwd=build,
        env={"PYTHONPATH": build},
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with the files of each judge, in a folder of its own."""
    saved = tmp_path_factory.mktemp("saved")
    for version, (module, name, sha256) in JUDGES.items():
        archive = tmp_path_factory.mktemp("judge") / name
        pin = Pin(f"{module}=={version}", name, sha256, local_copy=None)
        archive.write_bytes(pin.read())
        build = archive.parent
        if name.endswith(".whl"):
            shutil.unpack_archive(archive, build, "zip")
        else:
            shutil.unpack_archive(archive, build)
            build /= f"keras-{version}"
            (build / "keras/__init__.py").write_text(IMPORT_SHIM)
        (saved / version).mkdir()
        output = run("save", module, saved / version, build=build)
        assert f"Saved by {version}" in output
    return saved


@pytest.fixture(scope="module")
def patched(wheel, tmp_path_factory):
    build = tmp_path_factory.mktemp("patched")
    shutil.unpack_archive(wheel, build, "zip")
    return build


def names_that_differ(pattern, count, *copies, build, backend="torch"):
    report = build / "errors.json"
    output = run("load", pattern, report, *copies, build=build, backend=backend)
    assert f"Imported {build / 'keras/__init__.py'}" in output
    errors = json.loads(report.read_text())
    assert len(errors) == count
    return {name for name, error in errors.items() if not error < 1e-4}


def test_every_form_loads_and_can_be_saved_again(saved, patched, tmp_path):
    copies, stock = tmp_path / "copies", tmp_path / "stock"
    count = 2 * MODELS + len(old_files.KERAS_2)
    assert not names_that_differ(saved / "*/*", count, copies, build=patched)
    assert not names_that_differ(copies / "*/*", MODELS, build=patched)

    unpack_release(stock)
    # Stock Keras ends a mask at a recurrent layer, unless the graph holds it.
    losing = {
        f"{version}/{name}.keras"
        for version in JUDGES
        for name in ("masked_stack", "masked_backwards")
    } | {"2.22.0/attention.keras", "2.22.0/characters.keras"}
    assert names_that_differ(copies / "*/*", MODELS, build=stock) == losing


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_other_backends(saved, patched, backend):
    """A sample is enough, since `keras/` tests the loader on each backend."""
    pattern = saved / "2.22.0/[ht]*.h5"
    assert not names_that_differ(pattern, 2, build=patched, backend=backend)
