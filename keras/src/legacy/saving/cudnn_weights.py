"""Converts the weights that Keras 2's `CuDNNLSTM` and `CuDNNGRU` saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras.src import activations
from keras.src import ops
from keras.src.layers.layer import Layer
from keras.src.layers.rnn.gru import GRUCell
from keras.src.layers.rnn.lstm import LSTMCell


def convert(
    layer: Layer,
    variables: Sequence[Any],
    values: Sequence[np.ndarray],
    skip_mismatch: bool,
) -> list[np.ndarray]:
    """Returns `values`, with any that a `CuDNN*` layer saved converted.

    Such a layer is known by its bias, which is flat and twice the usual
    length. Its kernels have the usual shapes, but another element order.
    """
    converted = list(values)
    index = {id(variable): i for i, variable in enumerate(variables)}
    for cell in layer._flatten_layers():
        if not isinstance(cell, (LSTMCell, GRUCell)):
            continue
        # A subclass may make other weights instead.
        names = ("kernel", "recurrent_kernel", "bias")
        own: list[Any] = [getattr(cell, name, None) for name in names]
        if any(id(variable) not in index for variable in own):
            continue
        places = [index[id(variable)] for variable in own]
        kernel, recurrent, bias = (values[i] for i in places)
        shapes = (own[0].shape, own[1].shape, (2 * cell.kernel.shape[1],))
        if (kernel.shape, recurrent.shape, bias.shape) != shapes:
            continue
        if _computes_as_cudnn(cell):
            for i, value in zip(
                places, _convert(cell, kernel, recurrent, bias)
            ):
                converted[i] = value
        elif not skip_mismatch:
            kind = "GRU" if isinstance(cell, GRUCell) else "LSTM"
            raise ValueError(
                f"The saved weights for '{cell.path}' are from Keras 2's "
                f"CuDNN{kind}, whose equations differ from this layer's. Load "
                f"them into `keras.layers.{kind}({cell.units})`, with its "
                "default arguments."
            )
    return converted


def _computes_as_cudnn(cell: Layer) -> bool:
    return (
        cell.activation in (activations.tanh, ops.tanh)
        and cell.recurrent_activation in (activations.sigmoid, ops.sigmoid)
        and getattr(cell, "reset_after", True)
    )


def _convert(
    cell: Layer, kernel: np.ndarray, recurrent: np.ndarray, bias: np.ndarray
) -> list[np.ndarray]:
    is_gru = isinstance(cell, GRUCell)

    def transpose_gates(matrix: np.ndarray) -> np.ndarray:
        # Read in order, each gate's block is a `(units, inputs)` matrix.
        blocks = np.split(matrix, 3 if is_gru else 4, axis=1)
        return np.hstack([b.reshape(cell.units, -1).T for b in blocks])

    both = bias.reshape(2, -1)
    bias = both if is_gru else both.sum(axis=0)
    return [transpose_gates(kernel), transpose_gates(recurrent), bias]
