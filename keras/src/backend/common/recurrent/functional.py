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
from keras.src.backend.common.recurrent.adapter import machine_blockers
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.spec import static_size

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
    if (result := _choose(call.spec).run(call)) is None:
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
) -> list[RNNResult]:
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
) -> list[RNNResult]:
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
) -> list[RNNResult]:
    """`weights` and `states` are those of the backward direction."""
    chosen = _choose(forward.spec)
    if forward.mask is not None or not chosen.is_bidirectional:
        raise NotImplementedError
    backward = forward.with_operands(None, [forward.inputs, *weights, *states])
    if (both := chosen.run_both(forward, backward.with_tensors())) is None:
        raise NotImplementedError
    results, (joined, finals), count = [], both, len(states)
    for i, outputs in enumerate(backend.ops.numpy.split(joined, 2, -1)):
        if not forward.spec.return_sequences:
            outputs = outputs[:, None]
        own = finals[i * count :][:count]
        results.append((outputs[:, 0 if i else -1], outputs, own))
    return results


def _make_call(
    inputs: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    weights: Sequence[Any],
    activations: Sequence[Activation],
    **options: Any,
) -> RNNCall:
    convert, table = backend.ops.convert_to_tensor, backend.rnn.table
    kernel, recurrent_kernel, bias = weights
    dtype = standardize_dtype(convert(kernel).dtype)
    inputs = backend.ops.cast(convert(inputs), dtype)
    mask = standardize_mask(mask)
    batch, steps, features = map(static_size, inputs.shape)
    spec = Spec(
        "lstm" if len(states) == 2 else "gru",
        dtype,
        recurrent_kernel.shape[0],
        activations[0],
        activations[1],
        stock_has_kernel=bias is not None,
        batch=batch,
        steps=steps,
        features=features,
        masked=mask is not None,
        **options,
    )
    spec = table.locate(spec, inputs, mask)
    blockers = cudnn.config_blockers(spec._asdict())
    blockers += machine_blockers(spec.cell_type, dtype)
    spec = spec._replace(blockers=(*blockers, *table.input_blockers(spec)))
    call = RNNCall(spec, inputs, kernel, recurrent_kernel, bias, states, mask)
    return call.with_tensors()


def _choose(spec: Spec) -> Implementation:
    if (chosen := select(spec, backend.rnn.table.implementations)) is None:
        raise NotImplementedError
    return chosen
