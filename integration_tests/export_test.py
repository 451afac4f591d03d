"""Every way out of Keras works as it does in stock Keras.

Each exported model runs in its own runtime, and must equal `predict`. Under
`-m exhaustive`, a case is skipped if stock Keras cannot do it either.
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
# The index is the number of unknown axes.
SHAPES = ("static", "any_batch", "any_length")
LAYERS = {
    "LSTM": ("LSTM()", "last"),
    "GRU": ("GRU(go_backwards=True)", "sequences"),
    "Bidirectional": ("Bidirectional(LSTM())", "sequences"),
    "stacked": ("RNN([SimpleRNNCell(), LSTMCell(activation='relu')])", "last"),
}
DEFAULT = [
    "torch onnx LSTM masked any_batch",
    "torch onnx GRU unmasked any_batch",
    "torch onnx GRU masked static",
    "torch torch_export LSTM masked static",
    "torch torch_export GRU unmasked any_batch",
    "torch jit_trace LSTM unmasked any_batch",
    "torch jit_trace Bidirectional masked static",
    "torch torch_compile LSTM unmasked static",
    "torch openvino LSTM masked static",
    "tensorflow saved_model LSTM masked any_length",
    "tensorflow onnx LSTM masked any_length",
    "tensorflow onnx GRU unmasked any_batch",
    "tensorflow litert_converter LSTM masked static",
    "tensorflow openvino GRU masked static",
    "jax saved_model LSTM masked any_length",
    "jax jax_export GRU masked static",
]


def more_cases():
    masks = ("unmasked", "masked")
    for backend, routes in ROUTES.items():
        for words in itertools.product(routes, LAYERS, masks, SHAPES):
            route, layer, _, shape = words
            # A C++ compiler takes a minute for each.
            if route == "inductor" and (layer, shape) != ("LSTM", "static"):
                continue
            if layer in ("LSTM", "GRU") or shape == "any_batch":
                yield " ".join([backend, *words])


def fault(keras, name):
    backend, route, layer, mask, shape = name.split()
    expression, returns = LAYERS[layer]
    # torch unrolls the steps. The others choose by size while they trace.
    size = "short" if backend in ("torch", "openvino") else "real"
    case = Case(expression, mask, size, returns)
    program = "exports:export_and_run", route, case, SHAPES.index(shape)
    outcome = run(keras, backend, *program)
    if outcome.error_types:
        return outcome.traceback
    pairs = zip(outcome.values["actual"], outcome.values["expected"])
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return f"The shape is {actual.shape}, not {expected.shape}."
        if not np.allclose(actual, expected, atol=1e-4):
            return f"Off by {np.abs(actual - expected).max():.1e}."
    return None


@pytest.mark.parametrize("name", DEFAULT)
def test_export(name):
    if found := fault("build", name):
        pytest.fail(found)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [n for n in more_cases() if n not in DEFAULT])
def test_export_where_stock_can(name):
    if found := fault("build", name):
        if in_stock := fault("stock", name):
            pytest.skip(f"Stock Keras too: {in_stock.strip().splitlines()[-1]}")
        pytest.fail(found)
