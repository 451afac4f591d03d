"""What `--fix` writes predicts as its input did, beside a simulated GPU."""

import json
import zipfile

import pytest

from integration_tests.oracle import workers
from integration_tests.oracle.outcome import value_differences
from keras_cudnn.__main__ import main

# Stock Keras gains on these. Each other model is kept off one of its faults.
GAINS = ("plain", "fused", "cells")
FAULTS = {
    "jax": {"backwards", "dropout", "masked and unrolled"},
    "tensorflow": {"masked", "masked and unrolled"},
    "torch": {"swapped"},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The input, the output, and the output without its protection."""
    folder, found = tmp_path_factory.mktemp("converted"), {}
    saved = workers.run("stock", "torch", "converted:save", str(folder))
    assert not saved.error, saved.traceback
    for name in saved.values["names"]:
        paths = [folder / f"{name}{end}.keras" for end in ("", "-new", "-bare")]
        found[name] = old, new, bare = list(map(str, paths))
        assert main([old, "--fix", new, "--quiet", "--backend=torch"]) == 0
        with zipfile.ZipFile(new) as source, zipfile.ZipFile(bare, "w") as copy:
            for member in source.namelist():
                data = source.read(member)
                if member == "config.json":
                    data = json.dumps(json.loads(data, object_hook=unprotected))
                copy.writestr(member, data)
    return found


def unprotected(entry):
    if record := entry.pop("patched_config", None):
        entry["config"].update(record)
    return entry


def predict(keras, backend, path):
    return workers.run(keras, backend, "converted:predict", path)


@pytest.mark.parametrize("backend", FAULTS)
def test_on_stock_keras(files, backend):
    for name, (old, new, bare) in files.items():
        before, after = (predict("stock", backend, p) for p in (old, new))
        assert not before.error, before.traceback
        assert not value_differences(after, before, 1e-5), name
        assert not before.runtimes, name
        assert after.runtimes or name not in GAINS, name
        if name in FAULTS[backend]:
            faulty = predict("stock", backend, bare)
            assert value_differences(faulty, before, 1e-3), name


@pytest.mark.parametrize("backend", FAULTS)
def test_on_this_build(files, backend):
    for name, (old, new, _) in files.items():
        before, after = (predict("build", backend, p) for p in (old, new))
        assert not before.error, before.traceback
        assert not value_differences(after, before, 1e-5), name
        # JAX has no GRU kernel, and its loop is faster with a mask.
        on_loop = backend == "jax" and name.startswith(("masked", "swapped"))
        assert after.runtimes or on_loop, name
