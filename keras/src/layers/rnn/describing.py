"""Turns a layer's call into a `Spec` to decide on, and an `RNNCall` to run."""

from typing import Any

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.layers.rnn.builtin_cell import cell_blockers
from keras.src.layers.rnn.protocols import Cell
from keras.src.layers.rnn.protocols import RecurrentLayer


def make_spec(
    layer: RecurrentLayer,
    table: Table,
    training: bool,
    inputs: Tensor | None = None,
    states: Any = (),
    mask: Tensor | None = None,
    width: int | None = None,
) -> Spec:
    """Without `inputs`, describes an ordinary call of the layer.

    `width` stands in for that of `inputs`, for a cell higher up in a stack.
    """
    cell, cell_type = layer.cell, layer._cudnn_cell_type
    context = table.describe(inputs, mask)
    reset_after = cell_type != "gru" or getattr(cell, "reset_after", True)
    # Keras has no other way than the generic loop for such calls.
    is_always_called = mask is not None or not reset_after
    needs_cell = cell_blockers(cell, cell_type, table, is_always_called)
    if needs_cell and getattr(cell, "_builtin_type", None) != cell_type:
        # A cell of another kind need not have any of the arguments below.
        return Spec(
            cell_type, "float32", 0, context=context, needs_cell=needs_cell
        )
    batch = steps = features = None
    if inputs is not None:
        shape = (*inputs.shape[:2], width) if width else inputs.shape
        batch, steps, features = map(static_size, shape)
        needs_cell += _shape_blockers(cell, shape, states, mask)
    return Spec(
        cell_type,
        canonicalize_dtype(cell.compute_dtype),
        cell.units,
        features,
        batch,
        steps,
        cell.activation,
        getattr(cell, "recurrent_activation")
        if cell_type != "simple"
        else None,
        reset_after,
        layer.unroll,
        bool(training) and any(_drops_inside(cell)),
        layer.return_sequences,
        mask is not None,
        bool(training),
        context,
        tuple(layer._cudnn_blockers(training)),
        needs_cell,
        reads_states(layer),
    )


def reads_states(layer: RecurrentLayer) -> bool:
    # A subclass may read them from `inner_loop`.
    is_built_in = type(layer).__module__.startswith("keras.src.layers.")
    return layer.return_state or layer.stateful or not is_built_in


def _drops_inside(cell: Cell) -> tuple[bool, bool]:
    """Whether each gate has its own mask for the input, and for the state."""
    # A `SimpleRNNCell` has one gate, and no `implementation`.
    implementation = getattr(cell, "implementation", None)
    return (
        implementation == 1 and 0 < cell.dropout < 1,
        implementation != 2 and 0 < cell.recurrent_dropout < 1,
    )


def _shape_blockers(
    cell: Cell, input_shape: Any, states: list[Tensor], mask: Tensor | None
) -> tuple[Blocker, ...]:
    """Finds operands that the loop may broadcast or reject, but no kernel."""
    batch, steps, _ = input_shape
    checks = [("initial state", s.shape, (batch, cell.units)) for s in states]
    if cell.built:
        expected: Any = (batch, steps, cell.kernel.shape[0])
        checks.append(("input", input_shape, expected))
    if mask is not None:
        checks.append(("mask", mask.shape, (batch, steps)))
    blockers: tuple[Blocker, ...] = ()
    for name, shape, expected in checks:
        differs = len(shape) != len(expected)
        for a, b in zip(shape, expected):
            # Sizes that a trace leaves open are not compared.
            differs = differs or (type(a) is int and type(b) is int and a != b)
        if differs:
            message = f"The {name} has shape {tuple(shape)}."
            fix = f"Give it shape {expected}."
            blockers += (cudnn.input_blocker("shape", message, fix),)
    return blockers


def make_call(
    layer: RecurrentLayer,
    spec: Spec,
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    outcome: Outcome,
) -> RNNCall:
    cell, dtype = layer.cell, spec.dtype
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
        mask,
        cell.kernel,
        cell.recurrent_kernel,
        cell.bias,
        cell.activation,
        spec.recurrent_activation or cell.activation,
        spec.reset_after,
        layer.return_sequences,
        layer.go_backwards,
        layer.unroll,
        layer.zero_output_for_mask,
        dtype,
        input_dropout,
        recurrent_dropout,
        spec.reads_states,
        outcome,
    )
