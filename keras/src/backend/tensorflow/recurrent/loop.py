from typing import Any

import tensorflow as tf

from keras.src import backend
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult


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
        go_backwards=call.go_backwards,
        mask=call.mask,
        zero_output_for_mask=call.zero_output_for_mask,
        return_all_outputs=call.return_sequences,
    )
    return last, outputs, list(states)
