from typing import Any

import tensorflow as tf

from keras.src import backend
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Tensor


def run_loop(call: RNNCall) -> RNNResult:
    """The generic loop as a function of tensors, with no layer or variable."""
    cell = CellMath(call, tf.split, tf.concat)
    units = call.recurrent_kernel.shape[0]

    def step(x: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:
        states = cell.step(cell.project(x), states)
        return states[0], states

    last, outputs, states = backend.rnn.rnn(
        step,
        call.inputs,
        [tf.ensure_shape(state, (None, units)) for state in call.states],
        go_backwards=call.spec.go_backwards,
        mask=call.mask,
        zero_output_for_mask=call.spec.zero_output_for_mask,
        return_all_outputs=call.spec.return_sequences,
    )
    return last, outputs, list(states)


def run_loop_with_inputs(call: RNNCall) -> tuple[Tensor, Tensor, list[Tensor]]:
    """A masked forward loop that gives back its inputs, outputs and states.

    The inputs' gradient then starts from zeros that the caller supplies.
    Otherwise TensorFlow makes them with an op that `tf.vectorized_map` cannot
    convert.
    """
    cell, units = CellMath(call, tf.split, tf.concat), call.states[0].shape[1]
    inputs, mask = tf.transpose(call.inputs, [1, 0, 2]), tf.transpose(call.mask)
    steps = tf.shape(inputs)[0]

    def step(t: Tensor, xs: Any, ys: Any, states: Any) -> Any:
        new = cell.step(cell.project(xs.read(t)), states)
        is_valid = tf.gather(mask, t)[:, None]
        ys = ys.write(t, tf.where(is_valid, new[0], 0))
        kept = [tf.where(is_valid, *pair) for pair in zip(new, states)]
        return t + 1, xs, ys, [tf.ensure_shape(s, (None, units)) for s in kept]

    xs = tf.TensorArray(inputs.dtype, steps, clear_after_read=False)
    ys = tf.TensorArray(inputs.dtype, steps)
    start = (0, xs.unstack(inputs), ys, call.states)
    _, xs, ys, states = tf.while_loop(
        lambda t, *_: t < steps, step, start, maximum_iterations=steps
    )
    x, y = (tf.transpose(each.stack(), [1, 0, 2]) for each in (xs, ys))
    return x, y, states
