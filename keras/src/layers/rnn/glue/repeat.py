"""Runs a call that is like its layer's last one, with the least host work."""

from typing import Any

from keras.src import backend
from keras.src import tree
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.layers.rnn.glue import describe
from keras.src.layers.rnn.glue import dispatch
from keras.src.layers.rnn.glue import fallback


def run(layer: Any, inputs: Tensor, states: Any, training: bool) -> Any:
    """Returns what `RNN.call` would, or `None` if that has to run in full."""
    if states is None:
        states = layer.states if layer.stateful else ()
    elif layer.stateful:
        # `RNN.call` has to check the batch size.
        return None
    elif type(states) is not list:
        states = tree.flatten(states)
    spec = layer._last_call.recall(layer, inputs, states, training)
    if spec is None:
        return None
    if (chosen := select(spec, get_table().implementations)) is None:
        return None
    if spec.blockers:
        fallback.report_blockers(layer, spec, chosen)

    states = [backend.ops.convert_to_tensor(x, spec.dtype) for x in states]
    cell = layer.cell
    try:
        if cell.dropout:
            # `RNN.call` draws this even in inference, which moves the seed.
            cell.get_dropout_mask(inputs[:, 0, :])
        call = describe.make_call(spec, layer, cell, inputs, states, None)
        result = dispatch.carry_out(chosen, call)
    finally:
        cell.reset_dropout_mask()
    if result is None:
        return None

    # Under torch's autocast, a kernel returns another dtype than it was given.
    last, outputs, states = result
    output = backend.ops.cast(
        outputs if spec.return_sequences else last, spec.dtype
    )
    if not spec.reads_states:
        return output
    states = [backend.ops.cast(state, spec.dtype) for state in states]
    if layer.stateful:
        for variable, state in zip(layer.states, states):
            variable.assign(state)
    return (output, *states) if layer.return_state else output
