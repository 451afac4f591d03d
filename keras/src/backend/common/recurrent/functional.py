"""The `lstm`, `gru` and `bidirectional_*` of a backend that has a table.

They take tensors instead of a layer, and raise `NotImplementedError` for a
call that only the generic loop can run.
"""

from collections.abc import Callable
from collections.abc import Sequence
from typing import Any

from keras.src import backend
from keras.src.backend.common import cudnn
from keras.src.backend.common.dtypes import standardize_dtype
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select

Activation = Callable[[Tensor], Tensor]


def run(
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    weights: Sequence[Tensor | None],
    activations: Sequence[Activation],
    time_major: bool = False,
    **options: bool,
) -> RNNResult:
    """Runs an LSTM if there are two `states`, and a GRU if there is one.

    `options` are `return_sequences`, `go_backwards`, `unroll` and, for a GRU,
    `reset_after`.
    """
    swap = backend.ops.numpy.swapaxes
    if time_major:
        inputs = swap(inputs, 0, 1)
        mask = None if mask is None else swap(mask, 0, 1)
    call = _make_call(inputs, states, mask, weights, activations, **options)
    if (result := _choose(call).run(call)) is None:
        raise NotImplementedError
    last, outputs, states = result
    return last, swap(outputs, 0, 1) if time_major else outputs, states


def bidirectional_lstm(
    inputs: Tensor,
    fwd_initial_state_h: Tensor,
    fwd_initial_state_c: Tensor,
    bwd_initial_state_h: Tensor,
    bwd_initial_state_c: Tensor,
    mask: Tensor | None,
    fwd_kernel: Tensor,
    fwd_recurrent_kernel: Tensor,
    fwd_bias: Tensor | None,
    bwd_kernel: Tensor,
    bwd_recurrent_kernel: Tensor,
    bwd_bias: Tensor | None,
    activation: Activation,
    recurrent_activation: Activation,
    return_sequences: bool = False,
    unroll: bool = False,
) -> Sequence[RNNResult] | None:
    """Runs both directions in one call. Both outputs are in input order."""
    forward = _make_call(
        inputs,
        [fwd_initial_state_h, fwd_initial_state_c],
        mask,
        (fwd_kernel, fwd_recurrent_kernel, fwd_bias),
        (activation, recurrent_activation),
        return_sequences=return_sequences,
        unroll=unroll,
    )
    weights = [bwd_kernel, bwd_recurrent_kernel, bwd_bias]
    return _run_both(forward, weights, bwd_initial_state_h, bwd_initial_state_c)


def bidirectional_gru(
    inputs: Tensor,
    fwd_initial_state: Tensor,
    bwd_initial_state: Tensor,
    mask: Tensor | None,
    fwd_kernel: Tensor,
    fwd_recurrent_kernel: Tensor,
    fwd_bias: Tensor | None,
    bwd_kernel: Tensor,
    bwd_recurrent_kernel: Tensor,
    bwd_bias: Tensor | None,
    activation: Activation,
    recurrent_activation: Activation,
    return_sequences: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> Sequence[RNNResult] | None:
    """Runs both directions in one call. Both outputs are in input order."""
    forward = _make_call(
        inputs,
        [fwd_initial_state],
        mask,
        (fwd_kernel, fwd_recurrent_kernel, fwd_bias),
        (activation, recurrent_activation),
        return_sequences=return_sequences,
        unroll=unroll,
        reset_after=reset_after,
    )
    weights = [bwd_kernel, bwd_recurrent_kernel, bwd_bias]
    return _run_both(forward, weights, bwd_initial_state)


def _run_both(
    forward: RNNCall, weights: list[Tensor | None], *states: Tensor
) -> Sequence[RNNResult] | None:
    """`weights` and `states` are those of the backward direction."""
    chosen = _choose(forward)
    if forward.mask is not None or not chosen.is_bidirectional:
        raise NotImplementedError
    backward = forward.with_operands(None, [forward.inputs, *weights, *states])
    backward = backward._replace(go_backwards=True).with_tensors()
    return chosen.run_both(forward, backward)


def _make_call(
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    weights: Sequence[Tensor | None],
    activations: Sequence[Activation],
    reset_after: bool = True,
    go_backwards: bool = False,
    **options: Any,
) -> RNNCall:
    convert = backend.ops.convert_to_tensor
    kernel, recurrent_kernel, bias = weights
    dtype = standardize_dtype(convert(kernel).dtype)
    return RNNCall(
        "lstm" if len(states) == 2 else "gru",
        backend.ops.cast(convert(inputs), dtype),
        states,
        standardize_mask(mask),
        kernel,
        recurrent_kernel,
        bias,
        activations[0],
        activations[1],
        reset_after,
        go_backwards=go_backwards,
        zero_output_for_mask=False,
        dtype=dtype,
        **options,
    ).with_tensors()


def _choose(call: RNNCall) -> Implementation:
    rnn, activations = backend.rnn, (call.activation, call.recurrent_activation)
    vetoes: tuple[cudnn.Blocker, ...] = ()
    # Only the kind of a veto is read. "config" rules out every GPU's kernel,
    # and "environment" only NVIDIA's.
    arguments = (*activations, call.unroll, True)
    if not (call.reset_after and rnn.is_config_cudnn_compatible(*arguments)):
        vetoes = (cudnn.no_kernel_blocker("current", "config"),)
    elif not rnn.cudnn_ok(*arguments):
        vetoes = (cudnn.no_kernel_blocker("current", "environment"),)
    batch, steps, features = map(static_size, call.inputs.shape)
    spec = Spec(
        call.cell_type,
        call.dtype,
        call.recurrent_kernel.shape[0],
        features,
        batch,
        steps,
        *activations,
        reset_after=call.reset_after,
        unroll=call.unroll,
        return_sequences=call.return_sequences,
        masked=call.mask is not None,
        context=rnn.table.describe(call.inputs, call.mask),
        vetoes=vetoes,
    )
    if (chosen := select(spec, rnn.table.implementations).chosen) is None:
        raise NotImplementedError
    return chosen
