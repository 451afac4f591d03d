"""The Keras layer that a case names."""

from typing import Any

import keras
from benchmarks.cases import Case
from benchmarks.cases import make_weights

_OPTIONS: dict[str, dict[str, Any]] = {
    "relu": {"activation": "relu"},
    "recurrent_dropout": {"recurrent_dropout": 0.2, "seed": 0},
    "reset_before": {"reset_after": False},
}


def make_layer(case: Case) -> Any:
    _, batch, steps, features, units = case.shape
    kind, _, detail = case.cell.partition("-")
    # The default initializer takes seconds for a large layer.
    cell = {"recurrent_initializer": "zeros", "dtype": case.dtype}
    options = {
        "return_sequences": case.returns == "sequences",
        "stateful": case.state == "stateful",
    }
    if kind in ("RNN", "stacked"):
        cells = [getattr(keras.layers, detail)(units, **cell) for _ in range(2)]
        layer = keras.layers.RNN(
            cells if kind == "stacked" else cells[0],
            dtype=case.dtype,
            **options,
        )
    elif case.is_bidirectional:
        forward = getattr(keras.layers, detail)(units, **cell, **options)
        layer = keras.layers.Bidirectional(forward, dtype=case.dtype)
    else:
        options |= _OPTIONS.get(detail, {})
        layer = getattr(keras.layers, kind)(units, **cell, **options)
    layer.build((batch, steps, features))
    weights = layer.trainable_weights
    values = make_weights([weight.shape for weight in weights], units)
    for weight, value in zip(weights, values):
        weight.assign(value)
    return layer
