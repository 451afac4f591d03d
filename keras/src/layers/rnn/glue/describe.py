"""Turns a layer's call into a `Spec` to decide on, and an `RNNCall` to run.

Making a `Spec` adds no op to a graph. So a call that gets the generic loop is
traced exactly as if there were no table.
"""

from collections.abc import Sequence
from typing import Any

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common import cudnn_rules
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.spec import static_size
from keras.src.layers.rnn.glue.builtin_cell import cell_blockers
from keras.src.layers.rnn.glue.builtin_cell import has_new_form
from keras.src.layers.rnn.glue.builtin_cell import unwrapped
from keras.src.layers.rnn.glue.protocols import Cell
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


def arguments_of(
    layer: RecurrentLayer, cell: Cell, training: bool
) -> cudnn_rules.Arguments:
    """Returns what `is_config_cudnn_compatible` needs to know of a cell."""
    of_layer = cudnn_rules.LAYER_ARGUMENTS
    arguments = {
        name: getattr(layer if name in of_layer else cell, name, None)
        for name in cudnn_rules.ARGUMENT_NAMES
        if name not in ("cell_type", "dtype")
    }
    arguments["cell_type"] = layer._cudnn_cell_type or cell._builtin_type
    dtype = getattr(cell, "compute_dtype", None)
    arguments["dtype"] = canonicalize_dtype(dtype)
    return arguments if training else cudnn_rules.in_inference(arguments)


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
    layer: RecurrentLayer,
    cell: Cell,
    blockers: Sequence[Blocker],
    training: bool,
    inputs: Tensor | None = None,
    states: Sequence[Tensor] = (),
    mask: Tensor | None = None,
    **overrides: Any,
) -> Spec:
    """Describes this call of `cell` or, without `inputs`, an ordinary one.

    Args:
        blockers: What the layer's arguments and the machine rule out. The spec
            lists those, and what this call and the cell itself rule out.
        overrides: Fields of the spec that differ from the layer's own, as they
            do for a cell in a stack.
    """
    table = get_table()
    cell_type = layer._cudnn_cell_type or cell._builtin_type
    is_lstm_or_gru = layer._cudnn_cell_type is not None
    reset_after = cell_type != "gru" or getattr(cell, "reset_after", True)
    # Keras 3.16 always calls the cell in these two cases, so a
    # hook on all modules expects to see it there.
    is_always_called = mask is not None or not reset_after
    own = cell_blockers(cell, cell_type, table, is_always_called)
    if getattr(cell, "_builtin_type", None) != cell_type:
        # A cell of another class may lack the attributes that are read below.
        spec = Spec(cell_type, "float32", blockers=own, needs_cell=True)
        return table.locate(spec, inputs, mask)

    shape = (None,) * 3 if inputs is None else inputs.shape
    batch, steps, features = map(static_size, shape)
    is_offered = is_lstm_or_gru and not cell.recurrent_dropout
    spec = Spec(
        cell_type,
        canonicalize_dtype(cell.compute_dtype),
        cell.units,
        unwrapped(cell.activation),
        None if cell_type == "simple" else unwrapped(cell.recurrent_activation),
        reset_after,
        layer.unroll,
        layer.return_sequences,
        layer.go_backwards,
        layer.zero_output_for_mask,
        reads_states=_reads_states(layer),
        stock_calls_backend=is_offered,
        stock_has_kernel=is_offered
        and cell.use_bias
        and not has_new_form(cell),
        batch=batch,
        steps=steps,
        features=features,
        masked=mask is not None,
        training=bool(training),
        drops_inside=bool(training) and any(_drops_inside(cell)),
        label=cudnn.label(layer),
        requires_cudnn=is_lstm_or_gru and layer.use_cudnn is True,
        records=(layer._runtime_record,),
    )
    spec = table.locate(spec, inputs, mask)
    if overrides:
        spec = spec._replace(**overrides)
    if inputs is not None and not own:
        # A customized cell may take other shapes, or have no `kernel`.
        own = _shape_blockers(spec, cell, states, mask)
    own += tuple(table.private_api_blockers())
    if found := (*own, *blockers, *table.input_blockers(spec)):
        found = tuple(dict.fromkeys(found))
        return spec._replace(blockers=found, needs_cell=bool(own))
    return spec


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
    spec: Spec, cell: Cell, states: Sequence[Tensor], mask: Tensor | None
) -> tuple[Blocker, ...]:
    """The generic loop broadcasts its operands, which a kernel does not."""
    rows = (spec.batch, spec.steps)
    operands: list[Any] = [
        ("initial state", state.shape, (spec.batch, spec.units))
        for state in states
    ]
    if cell.built:
        features = cell.kernel.shape[0]
        operands.append(("input", (*rows, spec.features), (*rows, features)))
    if mask is not None:
        has_unit_axis = len(mask.shape) == 3 and mask.shape[2] == 1
        shape = mask.shape[:2] if has_unit_axis else mask.shape
        operands.append(("mask", shape, rows))
    blockers = []
    for name, shape, expected in operands:
        if not _fits(shape, expected):
            message = f"The {name} has shape {tuple(shape)}."
            fix = f"Give it shape {expected}."
            blockers.append(Blocker("input", "shape", message, fix))
    return tuple(blockers)


def _fits(shape: Any, expected: Any) -> bool:
    for size, wanted in zip(shape, expected):
        # Sizes that a trace leaves open are not compared.
        if type(size) is type(wanted) is int and size != wanted:
            return False
    return len(shape) == len(expected)


def make_call(
    spec: Spec,
    layer: RecurrentLayer,
    cell: Cell,
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
) -> RNNCall:
    """Casts the operands and applies input dropout, which does add ops."""
    if spec.has_values and not cell._called:
        # The generic loop would mark the cell now. If a later trace did it
        # instead, NNX would see a changed layer and trace it again.
        cell._called = True
    dtype = spec.dtype
    inputs = backend.ops.cast(inputs, dtype)
    if layer.stateful and config.backend() == "torch":
        if spec.may_need_gradients:
            # Autograd keeps these, and the layer is about to overwrite them.
            states = [state.clone() for state in states]
    input_dropout = recurrent_dropout = None
    if spec.training and (cell.dropout or cell.recurrent_dropout):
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
        spec,
        inputs,
        cell.kernel,
        cell.recurrent_kernel,
        cell.bias,
        states,
        standardize_mask(mask),
        input_dropout,
        recurrent_dropout,
    )
