"""When a `Bidirectional` may run both directions in one kernel call."""

from typing import Any

from keras.src import backend
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Decision
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.layers.rnn import autotune
from keras.src.layers.rnn import describing
from keras.src.layers.rnn import dispatch
from keras.src.layers.rnn import fallback
from keras.src.layers.rnn.gru import GRU
from keras.src.layers.rnn.lstm import LSTM
from keras.src.layers.rnn.protocols import RecurrentLayer
from keras.src.layers.rnn.stock_behavior import StockBehavior

# One call for both goes around these methods of the two layers.
_BYPASSED = ("__call__", "forward", "call", "inner_loop", "get_initial_state")
_LSTM, _GRU = StockBehavior(LSTM, _BYPASSED), StockBehavior(GRU, _BYPASSED)


def is_fusable(owner: Any) -> bool:
    """Whether calling the two layers would do no more than one call does."""
    layers = (owner.forward_layer, owner.backward_layer)
    stock = _LSTM if isinstance(layers[0], LSTM) else _GRU
    return not layers[0].go_backwards and all(
        isinstance(layer, stock.cls)
        and not stock.deviation(layer)
        and layer.compute_dtype == owner.compute_dtype
        for layer in layers
    )


def run(owner: Any, inputs: Tensor, states: Any, training: bool) -> Any:
    """Each layer's result, in the input's order, or `None` to call them."""
    if not is_fusable(owner):
        return None
    layers: list[RecurrentLayer] = [owner.forward_layer, owner.backward_layer]
    convert, dtype = backend.ops.convert_to_tensor, owner.compute_dtype
    inputs = convert(inputs)
    states = [convert(state, dtype) for state in states or ()]
    decisions = []
    for layer in layers:
        decision = dispatch.decide(layer, inputs, states, None, training)
        chosen = decision.chosen
        if not chosen or not chosen.is_bidirectional:
            return None
        if decision.spec.dtype != dtype:
            # Keras narrows `float64`, and then so does flipping the outputs.
            return None
        # Each layer reports these for itself.
        if any([b.kind != "environment" for b in decision.blockers]):
            return None
        decisions.append(decision)

    if not states:
        batch_size = backend.ops.shape(inputs)[0]
        states = [s for x in layers for s in x.get_initial_state(batch_size)]
    outcome, half = dispatch.outcome_for(owner, layers), len(states) // 2
    calls = [
        describing.make_call(layer, x.spec, inputs, own, None, outcome)
        for layer, x, own in zip(
            layers, decisions, (states[:half], states[half:])
        )
    ]
    if not (results := _run_both(decisions[0], *calls)):
        return None
    outputs = [result[1 if owner.return_sequences else 0] for result in results]
    if not owner.return_state:
        return outputs
    return [
        (output, *(backend.ops.cast(state, dtype) for state in result[2]))
        for output, result in zip(outputs, results)
    ]


def _run_both(decision: Decision, forward: RNNCall, backward: RNNCall) -> Any:
    if autotune.is_active():
        decision = autotune.choose(decision, forward)
    if (chosen := decision.chosen) is None or not chosen.is_bidirectional:
        return None
    forward.outcome.ran(chosen.runtime)
    try:
        return chosen.run_both(forward, backward)
    except chosen.errors as error:
        # One direction at a time may still work, so nothing is required yet.
        fallback.warn_of_failure(forward.outcome, error)
    return None
