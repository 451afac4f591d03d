"""Makes one decision for each call of an LSTM or GRU, and carries it out."""

from typing import Any

from keras.src import backend
from keras.src import tree
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Decision
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.layers.rnn import autotune
from keras.src.layers.rnn import describing
from keras.src.layers.rnn import fallback
from keras.src.layers.rnn.protocols import RecurrentLayer


def decide(
    layer: RecurrentLayer,
    inputs: Tensor | None = None,
    states: Any = (),
    mask: Any = None,
    training: bool = False,
) -> Decision:
    """Without `inputs`, decides for an ordinary call on this machine."""
    mask = standardize_mask(mask)
    table = get_table(inputs, mask)
    spec = describing.make_spec(layer, table, training, inputs, states, mask)
    return select(spec, table.implementations)


def standardize_mask(mask: Any) -> Tensor | None:
    if mask is None or (mask := tree.flatten(mask)[0]) is None:
        return None
    mask = backend.ops.convert_to_tensor(mask, "bool")
    return mask[..., 0] if len(mask.shape) == 3 and mask.shape[2] == 1 else mask


def run(
    layer: RecurrentLayer,
    inputs: Tensor,
    states: list[Tensor],
    mask: Any,
    training: bool,
) -> RNNResult | None:
    """Runs the best implementation, or returns `None` for the generic loop."""
    if not layer.use_cudnn:
        return None
    inputs, mask = backend.ops.convert_to_tensor(inputs), standardize_mask(mask)
    decision = decide(layer, inputs, states, mask, training)
    try:
        fallback.report_blockers(layer, decision)
        is_tuned = autotune.is_active() and not decision.spec.needs_cell
        if decision.chosen is None and not is_tuned:
            return None
        outcome = outcome_for(layer, [layer])
        operands = (inputs, states, mask, outcome)
        call = describing.make_call(layer, decision.spec, *operands)
        if is_tuned:
            decision = autotune.choose(decision, call)
        return carry_out(decision, call)
    except cudnn.CudnnUnavailableError:
        # The next call must not reuse the masks drawn for this one.
        layer._maybe_reset_dropout_masks(layer.cell)
        raise


def outcome_for(owner: Any, layers: list[RecurrentLayer]) -> Outcome:
    required = any([layer.use_cudnn is True for layer in layers])
    records = tuple([layer._runtime_record for layer in layers])
    return Outcome(cudnn.label(owner), required, records)


def carry_out(decision: Decision, call: RNNCall) -> RNNResult | None:
    """Runs the chosen implementation, and a loop if its kernel fails."""
    if (chosen := decision.chosen) is None:
        return None
    call.outcome.ran(chosen.runtime)
    try:
        return chosen.run(call)
    except chosen.errors as error:
        fallback.report_failure(call.outcome, decision, error)
    table = get_table(call.inputs, call.mask)
    loops = [x for x in table.implementations if not x.errors]
    return carry_out(select(decision.spec, loops), call)
