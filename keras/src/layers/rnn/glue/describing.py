"""Turns a layer's call into a `Spec` to decide on, and an `RNNCall` to run.

Making a `Spec` adds no op to a graph. So a call that gets the generic loop is
traced exactly as if there were no table.
"""

from typing import Any
from typing import NamedTuple

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import CellType
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Table
from keras.src.layers.rnn.glue.builtin_cell import cell_blockers
from keras.src.layers.rnn.glue.protocols import Cell
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


class Stage(NamedTuple):
    """One cell's pass over all steps. A stack of cells makes several."""

    layer: RecurrentLayer
    cell: Cell
    cell_type: CellType
    go_backwards: bool
    return_sequences: bool


def only_stage(layer: RecurrentLayer) -> Stage:
    """Returns the one pass that an `LSTM` or a `GRU` makes."""
    directions = (layer.go_backwards, layer.return_sequences)
    return Stage(layer, layer.cell, layer._cudnn_cell_type, *directions)


def requires_cudnn(layer: RecurrentLayer) -> bool:
    return layer._cudnn_cell_type is not None and layer.use_cudnn is True


def as_tensor(value: Any) -> Tensor | None:
    """Converts an array. On torch, it also moves a tensor to Keras's device.

    Every Keras op does that there, so the layer's weights will be read on it.
    """
    if value is None:
        return None
    if config.backend() != "torch" and backend.ops.is_tensor(value):
        return value
    return backend.ops.convert_to_tensor(value)


def first_mask(mask: Any) -> Tensor | None:
    return None if mask is None else as_tensor(tree.flatten(mask)[0])


def make_spec(
    stage: Stage,
    table: Table,
    training: bool,
    inputs: Tensor | None = None,
    states: Any = (),
    mask: Tensor | None = None,
    features: int | None = None,
) -> Spec:
    """Describes this call or, without `inputs`, an ordinary one.

    A cell higher up in a stack reads the cell below it, not `inputs`.
    `features` is then the width of what it reads.
    """
    layer, cell, cell_type = stage.layer, stage.cell, stage.cell_type
    context = table.describe(inputs, mask)
    reset_after = cell_type != "gru" or getattr(cell, "reset_after", True)
    # No kernel used to take these calls, so global hooks expect the cell.
    is_always_called = mask is not None or not reset_after
    needs_cell = cell_blockers(cell, cell_type, table, is_always_called)
    if needs_cell and getattr(cell, "_builtin_type", None) != cell_type:
        # A cell of another class may lack the attributes that are read below.
        spec = Spec(cell_type, "float32", 0, context=context)
        return spec._replace(needs_cell=needs_cell)
    batch = steps = None
    if inputs is not None:
        shape = (*inputs.shape[:2], features) if features else inputs.shape
        batch, steps, features = map(static_size, shape)
        if not needs_cell:
            # A customized cell may take other shapes, or have no `kernel`.
            needs_cell = tuple(_shape_blockers(cell, shape, states, mask))
    is_lstm_or_gru = layer._cudnn_cell_type is not None
    return Spec(
        cell_type,
        canonicalize_dtype(cell.compute_dtype),
        cell.units,
        features,
        batch,
        steps,
        activation=cell.activation,
        recurrent_activation=getattr(cell, "recurrent_activation", None),
        reset_after=reset_after,
        unroll=layer.unroll,
        drops_inside=bool(training) and any(_drops_inside(cell)),
        return_sequences=stage.return_sequences,
        masked=mask is not None,
        training=bool(training),
        context=context,
        vetoes=tuple(layer._cudnn_blockers(cell, training)),
        needs_cell=needs_cell + tuple(table.private_api_blockers()),
        reads_states=_reads_states(layer),
        requires_cudnn=requires_cudnn(layer),
        stock_calls_backend=is_lstm_or_gru and not cell.recurrent_dropout,
    )


def _reads_states(layer: RecurrentLayer) -> bool:
    # A subclass may read the states that `inner_loop` returns.
    is_built_in = type(layer).__module__.startswith("keras.src.layers.")
    return layer.return_state or layer.stateful or not is_built_in


def _drops_inside(cell: Cell) -> tuple[bool, bool]:
    """Whether the step itself applies dropout: to its input, to its state."""
    # A `SimpleRNNCell` has one gate, and no `implementation`.
    implementation = getattr(cell, "implementation", None)
    return (
        implementation == 1 and 0 < cell.dropout < 1,
        implementation != 2 and 0 < cell.recurrent_dropout < 1,
    )


def _shape_blockers(
    cell: Cell, shape: Any, states: list[Tensor], mask: Tensor | None
) -> list[Blocker]:
    (batch, steps, _), blockers = shape, []
    for state in states:
        expected: Any = (batch, cell.units)
        blockers += cudnn.shape_blockers("initial state", state.shape, expected)
    if cell.built:
        expected = (batch, steps, cell.kernel.shape[0])
        blockers += cudnn.shape_blockers("input", shape, expected)
    if mask is not None:
        has_unit_axis = len(mask.shape) == 3 and mask.shape[2] == 1
        given = mask.shape[:2] if has_unit_axis else mask.shape
        blockers += cudnn.shape_blockers("mask", given, (batch, steps))
    return blockers


def make_call(
    stage: Stage,
    spec: Spec,
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    outcome: Outcome,
) -> RNNCall:
    """Casts the operands and applies input dropout, which does add ops."""
    layer, cell, dtype = stage.layer, stage.cell, spec.dtype
    if spec.context.has_values and not cell._called:
        # The generic loop would mark the cell now. If a later trace did it
        # instead, NNX would see a changed layer and trace it again.
        cell._called = True
    inputs = backend.ops.cast(inputs, dtype)
    if layer.stateful and config.backend() == "torch":
        if spec.context.may_need_gradients:
            # Autograd keeps these, and the layer is about to overwrite them.
            states = [state.clone() for state in states]
    input_dropout = recurrent_dropout = None
    if spec.training:
        drops_input, drops_state = _drops_inside(cell)
        if 0 < cell.dropout < 1:
            keep = cell.get_dropout_mask(inputs[:, 0, :])
            if drops_input:
                input_dropout = [ops.cast(gate, dtype) for gate in keep]
            else:
                inputs = inputs * ops.expand_dims(ops.cast(keep, dtype), 1)
        if drops_state:
            keep = tree.flatten(cell.get_recurrent_dropout_mask(states[0]))
            recurrent_dropout = [ops.cast(gate, dtype) for gate in keep]
    return RNNCall(
        spec.cell_type,
        inputs,
        states,
        standardize_mask(mask),
        cell.kernel,
        cell.recurrent_kernel,
        cell.bias,
        cell.activation,
        spec.recurrent_activation or cell.activation,
        spec.reset_after,
        stage.return_sequences,
        stage.go_backwards,
        layer.unroll,
        layer.zero_output_for_mask,
        dtype,
        input_dropout,
        recurrent_dropout,
        spec.reads_states,
        outcome,
        spec.stock_calls_backend,
    )
