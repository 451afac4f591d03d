"""Without a GPU and without autotuning, a trace holds stock Keras's ops.

Converters, debuggers and explainers read the graph, and know only stock's.
"""

import pytest

from integration_tests.oracle.cases import Case
from integration_tests.oracle.workers import run

# A case's size gives the features and units. The shapes lie on both sides of
# each batch size, length and width at which any implementation sets in.
SHAPES = [
    ("step", (1, 1)),
    ("tiny", (1, 32)),
    ("tiny", (16, 40)),
    ("medium", (15, 15)),
    ("real", (32, 100)),
]
OPEN_SHAPES = [("medium", (None, 40)), ("real", (None, None))]
OTHER_LAYERS = [
    ("LSTM(activation='relu', go_backwards=True)", "right"),
    ("LSTM(recurrent_dropout=0.2)", "right"),
    ("GRU(go_backwards=True)", "unmasked"),
    ("GRU(reset_after=False)", "unmasked"),
    ("GRU(recurrent_dropout=0.2)", "unmasked"),
    ("SimpleRNN()", "right"),
    ("RNN(GRUCell())", "unmasked"),
    ("RNN([LSTMCell(), GRUCell()])", "right"),
    ("Bidirectional(LSTM())", "right"),
    ("Bidirectional(GRU())", "unmasked"),
]


def grid():
    for backend, shapes in (
        ("jax", SHAPES),
        ("tensorflow", SHAPES + OPEN_SHAPES),
    ):
        cases = [
            (Case(layer, mask, size, "last"), shape, False)
            for size, shape in shapes
            for layer, mask in (("LSTM()", "right"), ("GRU()", "unmasked"))
        ]
        cases += [
            (Case(layer, mask, "real"), (32, 40), False)
            for layer, mask in OTHER_LAYERS
        ]
        cases += [
            (Case("LSTM()", size="tiny", returns="last"), (16, 40), True),
            (Case("LSTM()", "right", "real"), (32, 100), True),
            (Case("GRU()", size="real"), (32, 100), True),
            (Case("LSTM()", dtype="mixed_float16"), (32, 40), False),
        ]
        for case, shape, trains in cases:
            name = f"{backend}-{case}-{shape}{'-training' * trains}"
            yield pytest.param(backend, case, shape, trains, id=name)


def ops(keras, backend, *arguments):
    outcome = run(keras, backend, "graphs:count_ops", *arguments)
    assert not outcome.error_types, outcome.traceback
    return outcome.values


@pytest.mark.parametrize(("backend", "case", "shape", "trains"), list(grid()))
def test_a_trace_has_stocks_ops(backend, case, shape, trains):
    expected = ops("stock", backend, case, shape, trains)
    assert {"scan", "While", "StatelessWhile"} & expected.keys()
    actual = ops("build", backend, case, shape, trains)
    if case.layer.startswith("Bidirectional") and case.mask == "unmasked":
        # Stock leaves behind the unused zeros of its attempt to fuse the two.
        for name in {"broadcast_in_dim", "Const", "Fill"} & actual.keys():
            assert actual.pop(name) <= expected.pop(name)
    assert actual == expected
