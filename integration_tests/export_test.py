"""Every way out of Keras works as it does in stock Keras.

Each exported model runs in its own runtime, and must equal `predict`. Under
`-m exhaustive`, a case is skipped if stock Keras fails in the same way.
"""

import itertools

import numpy as np
import pytest

from integration_tests.oracle.cases import Case
from integration_tests.oracle.workers import run

ROUTES = {
    "torch": (
        *("onnx", "torch_export", "jit_trace", "torch_compile"),
        *("inductor", "openvino"),
    ),
    "tensorflow": (
        *("saved_model", "onnx", "litert", "litert_converter", "openvino"),
    ),
    "jax": ("saved_model", "jax_export"),
    "openvino": ("openvino",),
}
# A name's position is the number of leading axes whose size is unknown.
SHAPES = ("static", "any_batch", "any_length")
LAYERS = {
    "LSTM": ("LSTM()", "last"),
    "GRU": ("GRU(go_backwards=True)", "sequences"),
    "Bidirectional": ("Bidirectional(LSTM())", "sequences"),
    "stacked": ("RNN([SimpleRNNCell(), LSTMCell(activation='relu')])", "last"),
    "unrolled": ("LSTM(unroll=True)", "last"),
}
DEFAULT = [
    "torch onnx LSTM masked any_batch",
    "torch onnx GRU unmasked any_batch",
    "torch torch_export LSTM masked static",
    "torch jit_trace LSTM unmasked any_batch",
    "torch jit_trace Bidirectional masked static",
    "torch torch_compile LSTM unmasked static",
    "torch openvino LSTM masked static",
    "tensorflow saved_model LSTM masked any_length",
    "tensorflow onnx LSTM masked any_length",
    "tensorflow litert_converter LSTM masked static",
    # A rolled layer needs Flex ops, which the interpreter lacks.
    "tensorflow litert unrolled masked static",
    "tensorflow openvino unrolled masked static",
    "jax saved_model LSTM masked any_length",
    "jax jax_export GRU masked static",
]


def more_cases():
    """Yields every route, mask and shape, rotating through the layers."""
    layers = itertools.cycle([*list(LAYERS)[:4], "LSTM"])
    masks = ("unmasked", "masked")
    for backend, routes in ROUTES.items():
        for route, mask, shape in itertools.product(routes, masks, SHAPES):
            # These compile anew for each shape anyway, and slowly.
            if shape == "static" or route not in ("torch_compile", "inductor"):
                yield f"{backend} {route} {next(layers)} {mask} {shape}"


def fault(keras, name):
    """Returns the kind of fault and its details, if there is one."""
    backend, route, layer, mask, shape = name.split()
    expression, returns = LAYERS[layer]
    # An export that unrolls the steps is slow, so it gets a short sequence.
    is_unrolled = backend in ("torch", "openvino") or layer == "unrolled"
    case = Case(expression, mask, "short" if is_unrolled else "real", returns)
    program = "exports:export_and_run", route, case, SHAPES.index(shape)
    outcome = run(keras, backend, *program)
    if outcome.error_types:
        return outcome.error_types[0], outcome.traceback
    pairs = zip(outcome.values["actual"], outcome.values["expected"])
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return "a wrong shape", f"{actual.shape}, not {expected.shape}"
        if not np.allclose(actual, expected, atol=1e-4):
            return "wrong values", f"Off by {abs(actual - expected).max():.1e}"
    return None


@pytest.mark.parametrize("name", DEFAULT)
def test_export(name):
    if found := fault("build", name):
        pytest.fail(found[1])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [n for n in more_cases() if n not in DEFAULT])
def test_export_where_stock_can(name):
    if found := fault("build", name):
        if (in_stock := fault("stock", name)) and in_stock[0] == found[0]:
            pytest.skip(f"Stock Keras gives {found[0]} too.")
        pytest.fail(found[1])
