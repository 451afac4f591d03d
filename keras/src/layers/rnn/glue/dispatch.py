"""Makes one decision for each call of an LSTM or GRU, and carries it out."""

from collections.abc import Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import describe
from keras.src.layers.rnn.glue import fallback
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


def run(
    layer: RecurrentLayer,
    blockers: Sequence[Blocker],
    inputs: Tensor,
    states: list[Tensor],
    mask: Any,
    training: bool,
) -> RNNResult | None:
    """Runs the best implementation, or returns `None` for the generic loop.

    `blockers` says what the layer's arguments and the machine rule out.
    """
    cell = layer.cell
    operands = (describe.as_tensor(inputs), states, describe.first_mask(mask))
    spec = describe.make_spec(layer, cell, blockers, training, *operands)
    chosen = select(spec, get_table().implementations)
    try:
        if spec.blockers:
            fallback.report_blockers(layer, spec, chosen)
        if chosen is None and not autotune.applies_to(spec):
            return None
        call = describe.make_call(spec, layer, cell, *operands)
        if mask is None and operands[0] is inputs:
            layer._last_call.keep(layer, spec, inputs)
        return carry_out(chosen, call)
    except cudnn.CudnnUnavailableError:
        # The next call must not reuse the dropout masks drawn for this one.
        layer._maybe_reset_dropout_masks(cell)
        raise


def carry_out(chosen: Implementation | None, call: RNNCall) -> RNNResult | None:
    """Runs the chosen implementation and, if its kernel fails, the next."""
    spec, left = call.spec, get_table().implementations
    if autotune.applies_to(spec):
        chosen = autotune.choose(chosen, call)
    while chosen is not None:
        spec.ran(chosen.runtime)
        try:
            return chosen.run(call)
        except chosen.errors as error:
            left = [each for each in left if each is not chosen]
            chosen = select(spec, left)
            fallback.report_failure(spec, chosen, error)
    return None


def unmet_demand(
    layer: RecurrentLayer, inputs: Any, states: Any, mask: Any, training: bool
) -> list[Blocker]:
    """Lists what `run` would raise for, if the layer has `use_cudnn=True`."""
    if not getattr(layer, "_cudnn_cell_type", None):
        return []
    # While shapes are inferred, `run` leaves the error in the trace instead.
    if layer.use_cudnn is not True or in_symbolic_scope():
        return []
    spec = describe.make_spec(
        layer,
        layer.cell,
        layer._cudnn_blockers(layer.cell, training),
        training,
        describe.as_tensor(inputs),
        [state for state in tree.flatten(states) if hasattr(state, "shape")],
        describe.first_mask(mask),
    )
    return list(spec.blockers)
