"""A pytest plug-in with the markers that the tests use."""

import pytest


def pytest_configure(config):
    for marker in (
        "gpu: runs on a real NVIDIA GPU, and skips itself without one",
        "exhaustive: takes hours, and runs only with `-m exhaustive`",
        # Keras's own marker, from a conftest.py that the release lacks.
        "requires_trainable_backend: skipped on inference-only backends",
    ):
        config.addinivalue_line("markers", marker)


def pytest_runtest_setup(item):
    if item.get_closest_marker("requires_trainable_backend"):
        import keras

        if keras.backend.backend() in ("numpy", "openvino"):
            pytest.skip("This backend cannot train.")
