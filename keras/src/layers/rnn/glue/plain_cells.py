"""Gives `RNN(cell)` and `SimpleRNN` the fast paths, if the cells are built in.

A stack runs its first cell over all steps, then its second cell, and so on.
"""

import functools
from typing import Any

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.chunking import run_in_chunks
from keras.src.backend.common.recurrent.limits import is_plain_cell
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Decision
from keras.src.backend.common.recurrent.select import select
from keras.src.layers.rnn.glue import describing
from keras.src.layers.rnn.glue import dispatch
from keras.src.layers.rnn.glue.describing import Stage
from keras.src.layers.rnn.glue.last_runtime import slowest
from keras.src.layers.rnn.stacked_rnn_cells import StackedRNNCells
from keras.src.layers.rnn.stock_behavior import StockBehavior

_STACK = StockBehavior(StackedRNNCells, ("__call__", "forward", "call"))
# The most values that one cell of a stack hands to the next at a time, when
# only the last output is wanted. In float32 that is 8 MB.
_PIECE_ELEMENTS = 2**21


def _stages(layer: Any, needs_table: bool = True) -> list[Stage]:
    """Returns no stage if the layer must call its cells step by step."""
    cells, table = [layer.cell], get_table()
    if (
        isinstance(layer.cell, StackedRNNCells)
        # A stack of one cell nests its states differently.
        and len(layer.cell.cells) > 1
        and layer.cell.compute_dtype == layer.compute_dtype
        and not _STACK.deviation(layer.cell)
    ):
        cells = list(layer.cell.cells)
    for cell in cells:
        if not getattr(cell, "_builtin_type", None):
            return []
        same_dtype = cell.compute_dtype == layer.compute_dtype
        if not is_plain_cell(same_dtype, cell.dropout, cell.recurrent_dropout):
            return []
    if needs_table and table is not getattr(backend.rnn, "table", None):
        return []
    if table.observer_of(layer.cell, True):
        return []
    return [
        Stage(
            layer,
            cell,
            cell._builtin_type,
            # The first cell reverses the steps for all that follow.
            go_backwards=layer.go_backwards and i == 0,
            return_sequences=layer.return_sequences or i < len(cells) - 1,
        )
        for i, cell in enumerate(cells)
    ]


def decide(
    layer: Any, training: bool = False, needs_table: bool = True
) -> list[Decision] | None:
    """Returns one decision for each cell, for an ordinary call.

    A backend without a table runs plain cells on the generic loop. With
    `needs_table=False` it gets decisions too, which describe the cells.
    """
    table, stages = get_table(), _stages(layer, needs_table)
    specs = [describing.make_spec(stage, table, training) for stage in stages]
    return [select(spec, table.implementations) for spec in specs] or None


def run(
    layer: Any, inputs: Any, initial: Any, mask: Any, training: bool
) -> RNNResult | None:
    """Runs the layer's cells, or returns `None` for the generic loop."""
    if layer._cudnn_cell_type or not layer.__dict__.get("use_cudnn", True):
        return None
    stages = _stages(layer)
    if not stages or tree.is_nested(inputs) or len(inputs.shape) != 3:
        return None
    is_stack = len(stages) > 1
    states = [tree.flatten(s) for s in (initial if is_stack else [initial])]
    counts = [2 if stage.cell_type == "lstm" else 1 for stage in stages]
    if [len(own) for own in states] != counts:
        return None

    inputs, mask = describing.as_tensor(inputs), describing.first_mask(mask)
    table, decisions, features = get_table(), [], None
    for stage, own in zip(stages, states):
        operands = (inputs, own, mask, features)
        spec = describing.make_spec(stage, table, training, *operands)
        decisions.append(select(spec, table.implementations))
        if dispatch.gets_generic_loop(decisions[-1]):
            return None
        features = spec.units

    if is_stack and not layer.return_sequences:
        result = _run_bounded(stages, decisions, inputs, states, mask)
    else:
        result = _run_stages(stages, decisions, inputs, states, mask)
    if result is None or not is_stack:
        return result
    return *result[:2], tree.pack_sequence_as(initial, tree.flatten(result[2]))


def _run_stages(
    stages: list[Stage],
    decisions: list[Decision],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    layer, finals, runtimes = stages[0].layer, [], []
    outcome = dispatch.outcome_for(layer, [layer])
    for stage, decision, own in zip(stages, decisions, states):
        operands = (inputs, own, mask, outcome)
        call = describing.make_call(stage, decision.spec, *operands)
        if (result := dispatch.carry_out(decision, call)) is None:
            return None
        last, inputs, final = result
        runtimes.append(layer._runtime_record.runtime)
        # An implementation may leave out the states that nobody reads.
        finals.append([*final, *own[len(final) :]])
        if stage.go_backwards and mask is not None:
            mask = ops.flip(mask, 1)
    if runtime := slowest(runtimes):
        outcome.ran(runtime)
    return last, inputs, finals if len(stages) > 1 else finals[0]


def _run_bounded(
    stages: list[Stage],
    decisions: list[Decision],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    """Runs a stack that returns only its last output, with bounded memory.

    The generic loop never holds the sequence between two cells. So inference
    on a CPU takes a long input in pieces, or else leaves it to that loop.
    """
    spec, layer = decisions[0].spec, stages[0].layer
    widest = max(decision.spec.units for decision in decisions)
    size = max(1, _PIECE_ELEMENTS // (spec.batch * widest)) if spec.batch else 0
    keeps_all = spec.training or spec.context.device == "gpu"
    if keeps_all or spec.is_empty or (spec.steps and spec.steps <= size):
        return _run_stages(stages, decisions, inputs, states, mask)
    if not spec.steps or not spec.context.has_values:
        return None

    # Each piece starts from all the final states of the piece before it.
    specs = [d.spec._replace(reads_states=True) for d in decisions]
    decisions = [select(x, get_table().implementations) for x in specs]
    run = functools.partial(_run_stages, stages, decisions)
    operands = (inputs, states, standardize_mask(mask))
    return run_in_chunks(run, layer, operands, size)
