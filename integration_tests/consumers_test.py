"""Tools that read or rewrite a graph give what they give with stock Keras."""

import functools

import pytest

from integration_tests.oracle.outcome import value_differences
from integration_tests.oracle.workers import run

TOOLS = [
    "tensorflow tf2onnx",
    "tensorflow vectorized_map",
    "tensorflow check_numerics",
    "tensorflow forked_child",
    "jax debug_nans",
    "jax strict_modes",
    "jax jax2onnx",
]


@functools.cache
def with_stock(backend, tool):
    outcome = run("stock", backend, "consumers:use", tool, False)
    assert outcome.values, outcome.traceback
    return outcome


@pytest.mark.parametrize("name", TOOLS)
def test_tool(name):
    backend, tool = name.split()
    actual = run("build", backend, "consumers:use", tool, False)
    assert not value_differences(actual, with_stock(backend, tool), 1e-4)


# Beside a GPU, tf2onnx fails on stock Keras's LSTM too.
@pytest.mark.parametrize(
    "name", [t for t in TOOLS if not t.endswith(("forked_child", "tf2onnx"))]
)
def test_tool_beside_a_simulated_gpu(name):
    """The graph holds the real cuDNN op, and runs its other branch."""
    backend, tool = name.split()
    actual = run("build", backend, "consumers:use", tool, True)
    assert not value_differences(actual, with_stock(backend, tool), 1e-4)
