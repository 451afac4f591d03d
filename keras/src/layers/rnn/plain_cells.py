"""Runs `RNN(cell)` and `SimpleRNN` as `LSTM` runs, if the cells are built in.

A stack runs one cell after another, each over all steps.
"""

import types
from typing import Any

from keras.src import activations
from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Decision
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.layers.rnn import describing
from keras.src.layers.rnn import dispatch
from keras.src.layers.rnn.last_runtime import slowest
from keras.src.layers.rnn.stacked_rnn_cells import StackedRNNCells
from keras.src.layers.rnn.stock_behavior import StockBehavior

_STACK = StockBehavior(StackedRNNCells, ("__call__", "forward", "call"))
# What one cell may hand to the next at a time, if no sequence is returned.
_PIECE_ELEMENTS = 2**21


class _Stage:
    """One cell of `layer`, presented as the layer of its kind would be."""

    def __init__(self, layer: Any, cell: Any, first: bool, last: bool) -> None:
        self.layer, self.cell, self.use_cudnn = layer, cell, "auto"
        self._cudnn_cell_type = cell._builtin_type
        self.go_backwards = layer.go_backwards and first
        self.return_sequences = layer.return_sequences or not last
        self.return_state = describing.reads_states(layer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def _cudnn_blockers(self, training: bool) -> list[Blocker]:
        subject: Any = self
        if self._cudnn_cell_type == "simple":
            # Its rules are an LSTM's, but that it has no gates, and has relu.
            cell, is_relu = self.cell, self.cell.activation is activations.relu
            like_lstm = types.SimpleNamespace(
                activation=activations.tanh if is_relu else cell.activation,
                recurrent_activation=activations.sigmoid,
                use_bias=cell.use_bias,
                dropout=cell.dropout,
                recurrent_dropout=cell.recurrent_dropout,
                implementation=2,
            )
            subject = types.SimpleNamespace(
                cell=like_lstm, unroll=self.unroll, _cudnn_cell_type="simple"
            )
        return type(self.layer)._cudnn_blockers(subject, training)


def _stages(layer: Any, needs_table: bool = True) -> list[Any]:
    cells, table = [layer.cell], get_table()
    if isinstance(layer.cell, StackedRNNCells):
        # A stack of one nests its states in a way of its own.
        is_plain = len(layer.cell.cells) > 1 and not _STACK.deviation(
            layer.cell
        )
        is_plain = is_plain and layer.cell.compute_dtype == layer.compute_dtype
        cells = list(layer.cell.cells) if is_plain else cells
    for cell in cells:
        if not (
            getattr(cell, "_builtin_type", None)
            and cell.compute_dtype == layer.compute_dtype
            # Only a `SimpleRNNCell` applies a rate of 1.
            and max(cell.dropout, cell.recurrent_dropout) < 1
        ):
            return []
    if needs_table and table is not getattr(backend.rnn, "table", None):
        return []
    if table.observer_of(layer.cell, True):
        return []
    return [
        _Stage(layer, cell, i == 0, i == len(cells) - 1)
        for i, cell in enumerate(cells)
    ]


def decide(
    layer: Any, training: bool = False, needs_table: bool = True
) -> list[Decision] | None:
    """One decision for each cell, for an ordinary call on this machine.

    Without `needs_table`, also on a backend that leaves cells to the loop.
    """
    stages = _stages(layer, needs_table)
    return [dispatch.decide(x, training=training) for x in stages] or None


def run(
    layer: Any, inputs: Any, initial: Any, mask: Any, training: bool
) -> RNNResult | None:
    """Returns `None` for the generic loop."""
    if layer._cudnn_cell_type or not layer.__dict__.get("use_cudnn", True):
        return None
    stages = _stages(layer)
    if not stages or tree.is_nested(inputs) or len(inputs.shape) != 3:
        return None
    states = [tree.flatten(s) for s in (initial if stages[1:] else [initial])]
    if list(map(len, states)) != [
        1 + (stage._cudnn_cell_type == "lstm") for stage in stages
    ]:
        return None

    inputs = backend.ops.convert_to_tensor(inputs)
    mask, table = dispatch.standardize_mask(mask), get_table()
    decisions, width = [], None
    for stage, own in zip(stages, states):
        operands = (inputs, own, mask, width)
        spec = describing.make_spec(stage, table, training, *operands)
        decisions.append(select(spec, table.implementations))
        if decisions[-1].chosen is None:
            return None
        width = spec.units

    if stages[1:] and not layer.return_sequences:
        result = _run_bounded(stages, decisions, inputs, states, mask)
    else:
        result = _run_stages(stages, decisions, inputs, states, mask)
    if result is None or not stages[1:]:
        return result
    return *result[:2], tree.pack_sequence_as(initial, tree.flatten(result[2]))


def _run_stages(
    stages: list[Any],
    decisions: list[Decision],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    layer, finals, runtimes = stages[0].layer, [], []
    outcome = dispatch.outcome_for(layer, stages[:1])
    for stage, decision, own in zip(stages, decisions, states):
        operands = (inputs, own, mask, outcome)
        call = describing.make_call(stage, decision.spec, *operands)
        if (result := dispatch.carry_out(decision, call)) is None:
            return None
        last, inputs, final = result
        runtimes.append(layer._runtime_record.runtime)
        # A state that nobody reads may be missing.
        finals.append([*final, *own[len(final) :]])
        if stage.go_backwards and mask is not None:
            mask = ops.flip(mask, 1)
    layer._runtime_record.ran(slowest(runtimes))
    return last, inputs, finals if stages[1:] else finals[0]


def _run_bounded(
    stages: list[Any],
    decisions: list[Decision],
    inputs: Tensor,
    states: list[list[Tensor]],
    mask: Tensor | None,
) -> RNNResult | None:
    """Keeps a stack's inference from holding the sequences between cells."""
    spec, layer = decisions[0].spec, stages[0].layer
    size = _piece_steps(spec, max(d.spec.units for d in decisions))
    keeps_all = spec.training or spec.context.device == "gpu"
    if keeps_all or (spec.steps and spec.steps <= size):
        return _run_stages(stages, decisions, inputs, states, mask)
    if not spec.steps or spec.context.valid_share is None:
        return None

    specs = [d.spec._replace(reads_states=True) for d in decisions]
    decisions = [select(x, get_table().implementations) for x in specs]
    last, starts = None, range(0, spec.steps, size)
    for start in reversed(starts) if layer.go_backwards else starts:
        span = slice(start, start + size)
        valid = None if mask is None else mask[:, span]
        result = _run_stages(stages, decisions, inputs[:, span], states, valid)
        if result is None:
            return None
        new, _, states = result
        if not (last is None or valid is None or layer.zero_output_for_mask):
            new = ops.where(ops.any(valid, 1, keepdims=True), new, last)
        last = new
    return new, new[:, None], states


def _piece_steps(spec: Spec, units: int) -> int:
    return max(1, _PIECE_ELEMENTS // (spec.batch * units)) if spec.batch else 0
