"""Converts the weights that Keras 2's `CuDNNLSTM` and `CuDNNGRU` saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras.src.backend.common import cudnn
from keras.src.layers.layer import Layer
from keras.src.layers.rnn.gru import GRUCell
from keras.src.layers.rnn.lstm import LSTMCell


def convert(
    layer: Layer,
    variables: Sequence[Any],
    values: Sequence[np.ndarray],
    skip_mismatch: bool,
) -> list[np.ndarray]:
    """Returns `values`, those from a `CuDNN*` layer in `variables`' layout.

    Only the bias gives such a layer away: it is flat and holds two values for
    each gate's unit. The kernels have the usual shapes, but not the layout.
    """
    converted = list(values)
    index = {id(variable): i for i, variable in enumerate(variables)}
    for cell in layer._flatten_layers():
        if not isinstance(cell, (LSTMCell, GRUCell)) or not cell.built:
            continue
        own = (cell.kernel, cell.recurrent_kernel, cell.bias)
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
    return cudnn.is_config_cudnn_compatible(
        cell.activation,
        cell.recurrent_activation,
        unroll=False,
        reset_after=getattr(cell, "reset_after", None),
    )


def _convert(
    cell: Layer, kernel: np.ndarray, recurrent: np.ndarray, bias: np.ndarray
) -> list[np.ndarray]:
    is_gru = isinstance(cell, GRUCell)

    def transpose_gates(matrix: np.ndarray) -> np.ndarray:
        # Each gate's block holds the bytes of a `(units, inputs)` matrix.
        blocks = np.split(matrix, 3 if is_gru else 4, axis=1)
        return np.hstack([b.reshape(cell.units, -1).T for b in blocks])

    both = bias.reshape(2, -1)
    bias = both if is_gru else both.sum(axis=0)
    return [transpose_gates(kernel), transpose_gates(recurrent), bias]
