"""Chooses the implementation of an LSTM or GRU: cuDNN, if nothing blocks it."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.placement import Placement
from keras.src.backend.common.placement import placing
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.layers.rnn import autotune
from keras.src.layers.rnn import cudnn_rules
from keras.src.layers.rnn import fallback_policy
from keras.src.layers.rnn.cudnn_rules import Layer
from keras.src.layers.rnn.cudnn_rules import find_blockers
from keras.src.layers.rnn.cudnn_rules import get_kernel
from keras.src.layers.rnn.cudnn_rules import label

CHOICES = ("auto", True, False, "require_compatible")
_NEED_THE_GENERIC_LOOP = {"cell", "shape"}


def standardize_use_cudnn(value: Any) -> bool | str:
    if isinstance(value, (np.bool_, numbers.Integral)) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value in CHOICES:
        return value
    raise ValueError(
        f"Argument `use_cudnn` must be one of {CHOICES}. "
        f"Received: use_cudnn={value!r}"
    )


def set_use_cudnn(layer: Layer, value: bool | str) -> None:
    """Sets `layer.use_cudnn`, with what follows from it."""
    if getattr(layer, "_cell_type", None) is None:
        layer.use_cudnn = value
        return
    was_kept_from_xla = hasattr(layer, "use_cudnn") and _keeps_from_xla(layer)
    layer.use_cudnn = value
    if _keeps_from_xla(layer) != was_kept_from_xla:
        layer.supports_jit = was_kept_from_xla
    if value == "require_compatible":
        if blockers := cudnn_rules.config_blockers(layer):
            raise cudnn.blocked_error(
                f"{label(layer)} has use_cudnn='require_compatible', but its "
                "configuration rules out cuDNN",
                blockers,
                "Pass use_cudnn='auto' to accept a slower implementation.",
            )


def _keeps_from_xla(layer: Layer) -> bool:
    """Whether TensorFlow's XLA would take cuDNN away from `layer`."""
    if config.backend() != "tensorflow" or not layer.use_cudnn:
        return False
    if cudnn_rules.config_blockers(layer, training=layer.use_cudnn is not True):
        return False
    codes = {blocker.code for blocker in get_kernel().machine_blockers()}
    return not codes or get_kernel().runs_despite(codes, None)


def enforce(
    owner: Layer,
    layers: list[Layer],
    inputs: Tensor,
    mask: Tensor,
    training: bool,
) -> None:
    """Raises one error for all of `layers` that require cuDNN but lack it."""
    strict = [x for x in layers if getattr(x, "use_cudnn", None) is True]
    strict = [x for x in strict if getattr(x, "_cell_type", None)]
    if not strict or in_symbolic_scope():
        return
    inputs, mask = backend.ops.convert_to_tensor(inputs), tree.flatten(mask)[0]
    blockers = [
        b for x in strict for b in find_blockers(x, inputs, mask, training)
    ]
    if blockers:
        raise cudnn.required_error(label(owner), list(dict.fromkeys(blockers)))


def run(
    layer: Layer, inputs: Tensor, states: Any, mask: Tensor, training: bool
) -> RNNResult | None:
    """Runs the fastest implementation, or returns `None` for the generic."""
    if not layer.use_cudnn:
        return None
    kernel, inputs = get_kernel(), backend.ops.convert_to_tensor(inputs)
    states = tree.flatten(states)[: len(layer.state_size)]
    mask = _standardize_mask(mask)
    blockers = find_blockers(layer, inputs, mask, training)
    blockers += cudnn_rules.shape_blockers(layer, inputs, states, mask)
    codes = {blocker.code for blocker in blockers}
    if blockers:
        fallback_policy.report_blockers(layer, blockers, inputs)
    if codes & _NEED_THE_GENERIC_LOOP:
        return None

    call = make_call(layer, inputs, states, mask, training)
    drops_per_gate = call.input_dropout or call.recurrent_dropout
    has_kernel = not drops_per_gate and (
        not blockers or kernel.runs_despite(codes, inputs)
    )
    run_kernel: Any = kernel.run
    run_loop: Any = kernel.run_loop
    if autotune.is_active():
        choice = autotune.choose(layer, call, codes, has_kernel, training)
        if choice and choice.is_kernel:
            run_kernel = choice.run
        elif choice:
            has_kernel, run_loop = False, choice.run
    if has_kernel:
        try:
            with kernel_call(layer, [layer], is_cudnn=not blockers):
                return run_kernel(call)
        except NotImplementedError as error:
            # Without a cause, the backend has only declined a blocked call.
            if error.__cause__ or not blockers:
                cause = error.__cause__ or error
                fallback_policy.report_failure(layer, cause, inputs)
    layer._runtime_record.ran("loop")
    return run_loop(call)


def kernel_call(owner: Layer, layers: Sequence[Layer], is_cudnn: bool) -> Any:
    """The scope of one kernel call, which sets `last_runtime`."""
    placement = Placement(
        label(owner),
        any(layer.use_cudnn is True for layer in layers),
        [layer._runtime_record for layer in layers],
    )
    placement.ran("cudnn" if is_cudnn else "fused")
    return placing(placement if is_cudnn else None)


def make_call(
    layer: Layer, inputs: Tensor, states: Any, mask: Tensor, training: bool
) -> RNNCall:
    cell = layer.cell
    dtype = canonicalize_dtype(cell.compute_dtype)
    inputs = backend.ops.cast(inputs, dtype)
    if layer.stateful and config.backend() == "torch":
        # Autograd keeps these, and the layer is about to overwrite them.
        states = [ops.copy(state) for state in states]
    input_dropout = recurrent_dropout = None
    if training and 0 < cell.dropout < 1:
        keep = cell.get_dropout_mask(inputs[:, 0, :])
        if cell.implementation == 1:
            input_dropout = [ops.cast(gate, dtype) for gate in keep]
        else:
            inputs = inputs * ops.expand_dims(ops.cast(keep, dtype), axis=1)
    if training and 0 < cell.recurrent_dropout < 1 and cell.implementation == 1:
        keep = cell.get_recurrent_dropout_mask(states[0])
        recurrent_dropout = [ops.cast(gate, dtype) for gate in keep]
    return RNNCall(
        layer._cell_type,
        inputs,
        states,
        mask,
        cell.kernel,
        cell.recurrent_kernel,
        cell.bias,
        cell.activation,
        cell.recurrent_activation,
        getattr(cell, "reset_after", True),
        layer.return_sequences,
        layer.go_backwards,
        layer.unroll,
        layer.zero_output_for_mask,
        dtype,
        input_dropout,
        recurrent_dropout,
    )


def _standardize_mask(mask: Tensor) -> Tensor:
    if mask is None:
        return None
    mask = backend.ops.convert_to_tensor(mask, "bool")
    return mask[..., 0] if len(mask.shape) == 3 and mask.shape[2] == 1 else mask
