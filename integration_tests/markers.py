"""A pytest plug-in with the markers and settings that all the tests share."""

import gc

import pytest


def pytest_configure(config):
    for marker in (
        "gpu: runs on a real NVIDIA GPU, and skips itself without one",
        "exhaustive: takes long, and runs only with `-m exhaustive`",
        # Keras's own marker, from a conftest.py that the release lacks.
        "requires_trainable_backend: skipped on inference-only backends",
    ):
        config.addinivalue_line("markers", marker)
    # Importing a framework and tracing make millions of long-lived objects.
    # With Python's default, scanning them takes a tenth of the tests' time.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    # The modules imported so far stay, so later collections can skip them.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("requires_trainable_backend"):
        import keras

        if keras.backend.backend() in ("numpy", "openvino"):
            pytest.skip("This backend cannot train.")
