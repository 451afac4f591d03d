"""`CudnnRNNV3` and its gradient op in ops that run on any device."""

from collections.abc import Callable
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.tensorflow.rnn_loop import run_loop

Function = Callable[..., Sequence[Tensor]]


def forward(cell_type: str, lengths: Tensor) -> Function:
    """Returns `(x, flat weights, *states) -> (y, *states)`, batch-major."""

    def run(x: Tensor, flat: Tensor, *states: Tensor) -> list[Tensor]:
        call = RNNCall(
            cell_type,
            x,
            [state[:, 0] for state in states],
            tf.sequence_mask(lengths, tf.shape(x)[1]),
            *_unpack(cell_type, flat, x.shape[-1], states[0].shape[-1]),
            activation=tf.tanh,
            recurrent_activation=tf.sigmoid,
            reset_after=True,
            return_sequences=True,
            go_backwards=False,
            unroll=False,
            zero_output_for_mask=True,
            dtype=x.dtype.name,
        )
        _, y, final = run_loop(call)
        return [y, *(state[:, None] for state in final)]

    return run


def pullback(function: Function, count: int) -> Function:
    """Returns `(*inputs, *output gradients) -> input gradients`.

    `function` takes `count` inputs, and is run again.
    """

    def run(*tensors: Tensor) -> Any:
        # Copies, so that a tensor which is passed twice gets two gradients.
        inputs = [tf.identity(tensor) for tensor in tensors[:count]]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = list(function(*inputs))
        seeds = [
            tf.zeros_like(output) if seed is None else seed
            for output, seed in zip(outputs, tensors[count:], strict=True)
        ]
        gradients = tape.gradient(outputs, inputs, seeds, "zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    return run


def _unpack(
    cell_type: str, flat: Tensor, features: int, units: int
) -> tuple[Tensor, Tensor, Tensor]:
    # cuDNN's GRU has the reset gate first, and Keras's the update gate.
    order = [0, 1, 2, 3] if cell_type == "lstm" else [1, 0, 2]
    width = len(order) * units
    parts = []
    for part in tf.split(flat, [width * features, width * units, width, width]):
        gates = tf.split(tf.reshape(part, (width, -1)), len(order))
        parts.append(tf.transpose(tf.concat([gates[i] for i in order], 0)))
    biases = tf.concat(parts[2:], 0)
    bias = tf.reduce_sum(biases, 0) if cell_type == "lstm" else biases
    return parts[0], parts[1], bias
