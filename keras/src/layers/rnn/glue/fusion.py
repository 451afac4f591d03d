"""Runs both directions of a `Bidirectional` in one kernel call."""

from typing import Any

from keras.src import backend
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.select import Decision
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import describing
from keras.src.layers.rnn.glue import dispatch
from keras.src.layers.rnn.glue import fallback
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


def run(owner: Any, inputs: Tensor, states: Any, training: bool) -> Any:
    """Returns what each of `owner`'s layers would, but in input order.

    Returns `None` if the two layers must be called one after the other.
    """
    layers: list[RecurrentLayer] = [owner.forward_layer, owner.backward_layer]
    inputs, dtype = describing.as_tensor(inputs), owner.compute_dtype
    states = [describing.as_tensor(state) for state in states or ()]
    decisions = []
    for layer in layers:
        decision = dispatch.decide(layer, inputs, states, None, training)
        if not _may_run_both(decision, dtype):
            return None
        decisions.append(decision)
    if type(decisions[0].chosen) is not type(decisions[1].chosen):
        return None

    states = [backend.ops.convert_to_tensor(state, dtype) for state in states]
    if not states:
        batch_size = backend.ops.shape(inputs)[0]
        states = [s for x in layers for s in x.get_initial_state(batch_size)]
    outcome, half = dispatch.outcome_for(owner, layers), len(states) // 2
    stages = [describing.only_stage(layer) for layer in layers]
    calls = [
        describing.make_call(stage, x.spec, inputs, own, None, outcome)
        for stage, x, own in zip(
            stages, decisions, (states[:half], states[half:])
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


def _may_run_both(decision: Decision, dtype: str) -> bool:
    if decision.chosen is None or not decision.chosen.is_bidirectional:
        return False
    if decision.spec.dtype != dtype:
        # The backend narrows this layer's `float64` to `float32`. One call for
        # both directions would round the outputs differently.
        return False
    # A layer warns about its own blockers only if it is called by itself.
    kinds = [blocker.kind for blocker in decision.blockers]
    return not decision.is_slow or all([k == "environment" for k in kinds])


def _run_both(decision: Decision, forward: RNNCall, backward: RNNCall) -> Any:
    if autotune.applies_to(decision.spec):
        decision = autotune.choose(decision, forward)
    if (chosen := decision.chosen) is None or not chosen.is_bidirectional:
        return None
    forward.outcome.ran(chosen.runtime)
    try:
        return chosen.run_both(forward, backward)
    except chosen.errors as error:
        # One direction at a time may still work, so `use_cudnn=True` does not
        # raise yet.
        fallback.warn_of_failure(forward.outcome, error)
    return None
