"""Makes one decision for each call of an LSTM or GRU, and carries it out."""

from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Decision
from keras.src.backend.common.recurrent.select import select
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import describing
from keras.src.layers.rnn.glue import fallback
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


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
    inputs, mask = describing.as_tensor(inputs), describing.first_mask(mask)
    decision = decide(layer, inputs, states, mask, training)
    try:
        fallback.report_blockers(layer, decision)
        if gets_generic_loop(decision):
            return None
        stage = describing.only_stage(layer)
        operands = (inputs, states, mask, outcome_for(layer, [layer]))
        call = describing.make_call(stage, decision.spec, *operands)
        return carry_out(decision, call)
    except cudnn.CudnnUnavailableError:
        # The next call must not reuse the dropout masks drawn for this one.
        layer._maybe_reset_dropout_masks(layer.cell)
        raise


def decide(
    layer: RecurrentLayer,
    inputs: Tensor | None = None,
    states: Any = (),
    mask: Tensor | None = None,
    training: bool = False,
) -> Decision:
    """Without `inputs`, decides for an ordinary call on this machine."""
    stage, table = describing.only_stage(layer), get_table(inputs, mask)
    spec = describing.make_spec(stage, table, training, inputs, states, mask)
    return select(spec, table.implementations)


def gets_generic_loop(decision: Decision) -> bool:
    if autotune.applies_to(decision.spec):
        # Timing may yet find something faster.
        return False
    return decision.chosen is None


def outcome_for(owner: Any, layers: list[RecurrentLayer]) -> Outcome:
    required = any([describing.requires_cudnn(layer) for layer in layers])
    records = tuple([layer._runtime_record for layer in layers])
    return Outcome(cudnn.label(owner), required, records)


def carry_out(decision: Decision, call: RNNCall) -> RNNResult | None:
    """Runs the chosen implementation and, if its kernel fails, the next."""
    if autotune.applies_to(decision.spec):
        decision = autotune.choose(decision, call)
    while (chosen := decision.chosen) is not None:
        call.outcome.ran(chosen.runtime)
        try:
            return chosen.run(call)
        except chosen.errors as error:
            decision = decision.after_failure()
            fallback.report_failure(call.outcome, decision, error)
    return None
