"""Collects the reasons why cuDNN cannot run an LSTM or GRU layer."""

from collections.abc import Sequence
from typing import Any

from keras.src import backend
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.rnn_call import Tensor

Layer = Any
_CELL_MATH = (
    "__call__",
    "call",
    "_compute_carry_and_output",
    "_compute_carry_and_output_fused",
)


def get_kernel() -> CudnnKernel:
    return getattr(backend.rnn, "cudnn_kernel", CudnnKernel(backend.rnn))


def label(layer: Layer) -> str:
    return f"Layer '{layer.name}' ({type(layer).__name__})"


def overridden(instance: Any, base: type, methods: Sequence[str]) -> list[str]:
    """Lists those of `methods` that `instance` does not take from `base`."""
    cls = type(instance)
    return [
        name
        for name in methods
        if name in instance.__dict__
        or getattr(cls, name, None) is not getattr(base, name, None)
    ]


def config_blockers(layer: Layer, training: bool = True) -> list[Blocker]:
    cell, base = layer.cell, layer._cell_class
    blockers = []
    is_stock = type(cell) is base and "call" not in cell.__dict__
    if not is_stock and overridden(cell, base, _CELL_MATH):
        message = (
            f"cell={type(cell).__name__}: cuDNN cannot run a cell that "
            "defines its own step."
        )
        fix = f"Use the layer's own {base.__name__}."
        blockers.append(Blocker("config", "cell", message, fix))
        if not isinstance(cell, base):
            return blockers
    return blockers + cudnn.config_blockers(
        cell.activation,
        cell.recurrent_activation,
        layer.unroll,
        cell.use_bias,
        recurrent_dropout=cell.recurrent_dropout if training else 0.0,
        reset_after=layer._cell_type == "lstm" or cell.reset_after,
        dropout=cell.dropout if training else 0.0,
        implementation=cell.implementation,
    )


def kernel_blockers(layer: Layer) -> list[Blocker]:
    """Lists what this backend's kernel lacks for `layer`."""
    dtype = canonicalize_dtype(layer.cell.compute_dtype)
    return get_kernel().layer_blockers(layer._cell_type, dtype)


def find_blockers(
    layer: Layer, inputs: Tensor, mask: Tensor, training: bool
) -> list[Blocker]:
    """Lists every reason why cuDNN cannot run this call."""
    kernel = get_kernel()
    blockers = config_blockers(layer, training)
    blockers += kernel.machine_blockers() + kernel_blockers(layer)
    if any(isinstance(size, int) and not size for size in inputs.shape):
        message = f"The input is empty: its shape is {tuple(inputs.shape)}."
        fix = "Pass at least one row and one step."
        blockers.append(cudnn.input_blocker("empty_input", message, fix))
    return blockers + kernel.input_blockers(inputs, mask)


def shape_blockers(
    layer: Layer, inputs: Tensor, states: list[Tensor], mask: Tensor
) -> list[Blocker]:
    """Finds operands that the loop may broadcast or reject, but no kernel."""
    cell = layer.cell
    if not hasattr(cell, "kernel") or not isinstance(cell, layer._cell_class):
        return []
    batch, steps, _ = inputs.shape
    blockers = _check_shape("input", inputs, batch, steps, cell.kernel.shape[0])
    for state in states:
        blockers += _check_shape("initial state", state, batch, cell.units)
    if mask is not None:
        blockers += _check_shape("mask", mask, batch, steps)
    return blockers


def _check_shape(name: str, tensor: Tensor, *expected: Any) -> list[Blocker]:
    shape = tensor.shape
    differs = len(shape) != len(expected)
    for a, b in zip(shape, expected):
        # Sizes that a trace leaves open are not compared.
        if type(a) is int and type(b) is int and a != b:
            differs = True
    if not differs:
        return []
    message = f"The {name} has shape {tuple(shape)}."
    return [cudnn.input_blocker("shape", message, f"Give it shape {expected}.")]
