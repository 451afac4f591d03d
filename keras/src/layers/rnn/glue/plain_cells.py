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
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import describe
from keras.src.layers.rnn.glue import dispatch
from keras.src.layers.rnn.glue.last_runtime import slowest
from keras.src.layers.rnn.glue.protocols import Cell
from keras.src.layers.rnn.stacked_rnn_cells import StackedRNNCells
from keras.src.layers.rnn.stock_behavior import StockBehavior

_STACK = StockBehavior(StackedRNNCells, ("__call__", "forward", "call"))
# The most values that one cell of a stack hands to the next at a time, when
# only the last output is wanted. In float32 that is 8 MB.
_PIECE_ELEMENTS = 2**21


def cells_of(layer: Any, needs_table: bool = True) -> list[Cell]:
    """Returns none if the layer must call its cells step by step.

    A backend without a table runs plain cells on the generic loop. With
    `needs_table=False` it gets them too, for a report to describe.
    """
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
    return [] if table.observer_of(layer.cell, True) else cells


def run(
    layer: Any, inputs: Any, initial: Any, mask: Any, training: bool
) -> RNNResult | None:
    """Runs the layer's cells, or returns `None` for the generic loop."""
    if layer._cudnn_cell_type or not layer.__dict__.get("use_cudnn", True):
        return None
    cells = cells_of(layer)
    if not cells or tree.is_nested(inputs) or len(inputs.shape) != 3:
        return None
    is_stack = len(cells) > 1
    states = [tree.flatten(s) for s in (initial if is_stack else [initial])]
    counts = [2 if cell._builtin_type == "lstm" else 1 for cell in cells]
    if [len(own) for own in states] != counts:
        return None

    inputs, mask = describe.as_tensor(inputs), describe.first_mask(mask)
    specs = []
    for i, (cell, own) in enumerate(zip(cells, states)):
        overrides: dict[str, Any] = {}
        if i > 0:
            # It reads the cell below, and the first has reversed the steps.
            overrides.update(features=cells[i - 1].units, go_backwards=False)
        if i < len(cells) - 1:
            overrides.update(return_sequences=True)
        blockers = layer._cudnn_blockers(cell, training)
        spec = describe.make_spec(
            layer, cell, blockers, training, inputs, own, mask, **overrides
        )
        if _choose(spec) is None and not autotune.applies_to(spec):
            return None
        specs.append(spec)

    if is_stack and not layer.return_sequences:
        result = _run_bounded(layer, cells, specs, inputs, states, mask)
    else:
        result = _run_in_turn(layer, cells, specs, inputs, states, mask)
    if result is None or not is_stack:
        return result
    return *result[:2], tree.pack_sequence_as(initial, tree.flatten(result[2]))


def _choose(spec: Spec) -> Implementation | None:
    return select(spec, get_table().implementations)


def _run_in_turn(
    layer: Any,
    cells: list[Cell],
    specs: list[Spec],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    finals, runtimes = [], []
    for cell, spec, own in zip(cells, specs, states):
        call = describe.make_call(spec, layer, cell, inputs, own, mask)
        if (result := dispatch.carry_out(_choose(spec), call)) is None:
            return None
        last, inputs, final = result
        runtimes.append(layer._runtime_record.runtime)
        # An implementation may leave out the states that nobody reads.
        finals.append([*final, *own[len(final) :]])
        if spec.go_backwards and mask is not None:
            mask = ops.flip(mask, 1)
    if runtime := slowest(runtimes):
        layer._runtime_record.ran(runtime)
    return last, inputs, finals if len(cells) > 1 else finals[0]


def _run_bounded(
    layer: Any,
    cells: list[Cell],
    specs: list[Spec],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    """Runs a stack that returns only its last output, with bounded memory.

    The generic loop never holds the sequence between two cells. So inference
    on a CPU takes a long input in pieces, or else leaves it to that loop.
    """
    spec, widest = specs[0], max(cell.units for cell in cells)
    size = max(1, _PIECE_ELEMENTS // (spec.batch * widest)) if spec.batch else 0
    keeps_all = spec.training or spec.device == "gpu"
    if keeps_all or spec.is_empty or (spec.steps and spec.steps <= size):
        return _run_in_turn(layer, cells, specs, inputs, states, mask)
    if not spec.steps or not spec.has_values:
        return None

    # Each piece starts from all the final states of the piece before it.
    specs = [each._replace(reads_states=True) for each in specs]
    run = functools.partial(_run_in_turn, layer, cells, specs)
    operands = (inputs, states, standardize_mask(mask))
    return run_in_chunks(run, spec, operands, size)
