"""Fits the weights in Keras 2's HDF5 files to Keras 3's layers.

Keras 2's `hard_sigmoid` is `clip(x / 5 + 0.5, 0, 1)`, and Keras 3's divides by
6. A recurrent layer makes up for that with larger weights for its gates, so
that it stays a plain layer. Any other layer gets Keras 2's function.
"""

from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras.src import activations
from keras.src import layers
from keras.src.layers.rnn.conv_lstm import ConvLSTMCell
from keras.src.legacy.saving import keras2_order

GATE_SCALE = 6 / 5
# For each block of a cell's columns, whether it feeds a gate.
_GATES = {
    layers.LSTMCell: (True, True, False, True),
    ConvLSTMCell: (True, True, False, True),
    layers.GRUCell: (True, True, False),
}


def hard_sigmoid(dtype: str | None) -> layers.Layer:
    """Keras 2's function, in a form that loads without custom objects."""
    slope = layers.Rescaling(0.2, offset=0.5, dtype=dtype)
    clip = layers.ReLU(max_value=1.0, dtype=dtype)
    return layers.Pipeline([slope, clip], name="keras_2_hard_sigmoid")


def can_scale(argument: str, config: Mapping[str, Any]) -> bool:
    # A constraint would pull the larger weights back at the next update.
    is_constrained = any(v for k, v in config.items() if "constraint" in k)
    return argument == "recurrent_activation" and not is_constrained


def gate_scales(cells: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    """Yields each variable of `cells` that needs scaling, and its factors."""
    for cell in cells:
        gates = next((g for c, g in _GATES.items() if isinstance(cell, c)), ())
        if gates and cell.recurrent_activation is activations.hard_sigmoid:
            factors = np.where(gates, GATE_SCALE, 1.0)
            for name in ("kernel", "recurrent_kernel", "bias"):
                if (variable := getattr(cell, name, None)) is not None:
                    width = variable.shape[-1] // len(gates)
                    yield variable, np.repeat(factors, width)


def in_saved_order(model: Any, version: str = "2.") -> list[layers.Layer]:
    """Keras 3 sorts a graph's layers otherwise, as it counts masks' ops too."""
    if not str(version).startswith("2."):
        return model.layers
    rank = {name: i for i, name in enumerate(getattr(model, "_saved_as", ()))}
    return sorted(model.layers, key=lambda layer: rank.get(layer.name, 0))


def convert(
    layer: layers.Layer,
    variables: Sequence[Any],
    values: Sequence[np.ndarray],
    version: str,
    names: Sequence[str],
) -> list[np.ndarray]:
    """Returns the value of each variable, from the `values` that were saved."""
    if not str(version).startswith("2."):
        return list(values)
    rank = {key: i for i, key in enumerate(dict.fromkeys(_ids_in(layer)))}
    frozen = set(map(id, layer.non_trainable_weights))
    saved = sorted(variables, key=lambda v: (id(v) in frozen, rank[id(v)]))
    saved = keras2_order.as_named(layer, saved, names)
    by_id = {id(variable): value for variable, value in zip(saved, values)}
    for variable, factors in gate_scales(layer._flatten_layers()):
        # The caller reports a mismatch.
        if np.shape(by_id.get(id(variable), ())) == variable.shape:
            by_id[id(variable)] = by_id[id(variable)] * factors
    return [by_id[id(variable)] for variable in variables]


def _ids_in(layer: layers.Layer) -> Iterator[int]:
    if type(layer) is layers.TimeDistributed:
        yield from _ids_in(layer.layer)
    elif hasattr(layer, "_saved_as"):
        for inner in in_saved_order(layer):
            yield from _ids_in(inner)
    yield from map(id, layer.trainable_weights + layer.non_trainable_weights)
