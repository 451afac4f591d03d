"""Calls torch's RNN ops, which run cuDNN, MIOpen, oneDNN or a loop in C++."""

import functools
from collections.abc import Callable
from collections.abc import Sequence

import torch

from keras.src.backend.common.cudnn_rules import activation_name
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import internals

# What an op raises when it fails.
ERRORS: tuple[type[Exception], ...] = (RuntimeError, TypeError, ValueError)
# Gets a call and its time-major inputs, and runs every step of every row.
# Returns time-major outputs, and then the states with an axis for directions.
RunDense = Callable[[RNNCall, Tensor], Sequence[Tensor]]


def weights_of(call: RNNCall) -> list[Tensor]:
    """Two matrices and two biases, transposed and with torch's gate order."""
    weights = call.with_bias().operands()[1:4]
    if call.spec.cell_type == "gru":
        gates = [weight.chunk(3, -1) for weight in weights]
        weights = [torch.cat([r, z, n], -1) for z, r, n in gates]
        return [weights[0].T, weights[1].T, *weights[2]]
    matrices = [_transposed(weight) for weight in weights[:2]]
    return [*matrices, weights[2], torch.zeros_like(weights[2])]


def _transposed(weight: Tensor) -> Tensor:
    if weight.requires_grad and torch.is_grad_enabled():
        # This copies nothing, and makes the weight's gradient contiguous.
        weight = weight.flatten().view_as(weight)
    return weight.T


def call_op(
    spec: Spec,
    inputs: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    batch_first: bool = False,
) -> Sequence[Tensor]:
    name: str = spec.cell_type
    if name == "simple":
        name = f"rnn_{activation_name(spec.activation)}"
    has_biases, layers, dropout = True, 1, 0.0
    is_training, is_bidirectional = torch.is_grad_enabled(), len(weights) > 4
    flags = (has_biases, layers, dropout, is_training, is_bidirectional)
    states = [state.contiguous() for state in states]
    hidden = states if name == "lstm" else states[0]
    return internals.rnn_op(name)(inputs, hidden, weights, *flags, batch_first)


def _read_steps(first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
    table = torch.cat([first[None], steps.transpose(0, 1)]).flatten(0, 1)
    rows = torch.arange(len(index), device=index.device)
    flat_index = (index.T * len(index) + rows).flatten()
    picked = table.index_select(0, flat_index)
    return picked.unflatten(0, (-1, len(index))).transpose(0, 1)


MASK_OPS = MaskOps(torch, _read_steps)


def run(run_dense: RunDense, call: RNNCall) -> RNNResult:
    """Runs one direction, with any mask or none."""
    if call.mask is not None:
        run_padded = functools.partial(_run_padded, run_dense)
        return run_masked(MASK_OPS, call, run_padded)
    steps = call.inputs.transpose(0, 1)
    steps = steps.flip(0) if call.spec.go_backwards else steps
    outputs, *states = run_dense(call, steps)
    return _result_of(call, outputs.transpose(0, 1), states)


def _run_padded(
    run_dense: RunDense, call: RNNCall, lengths: Tensor
) -> tuple[Tensor, list[Tensor]]:
    outputs = run_dense(call, call.inputs.transpose(0, 1))[0]
    rows = torch.arange(len(lengths), device=lengths.device)
    states = [outputs[lengths - 1, rows]]
    if call.spec.cell_type == "lstm" and call.spec.reads_states:
        states.append(_carry_after(call, outputs, lengths))
    return outputs.transpose(0, 1), states


def _result_of(
    call: RNNCall, sequence: Tensor, states: list[Tensor]
) -> RNNResult:
    """What a caller gets is a copy, because it may be changed in place."""
    if call.spec.reads_states:
        states = [state[0].clone() for state in states]
    else:
        states = [states[0][0]]
    if not call.spec.return_sequences:
        last = states[0].clone()
        return last, last[:, None], states
    if sequence.requires_grad:
        # The op's backward pass reads the original.
        sequence = sequence.clone()
    return states[0], sequence, states


def _carry_after(call: RNNCall, outputs: Tensor, lengths: Tensor) -> Tensor:
    """Recomputes each row's carry after its last valid step.

    The op returns the carry only after the padding, unless its input is packed,
    and packing waits for the lengths on the host. The outputs determine all
    gates, so the carry is a weighted sum of what each step wrote to it.
    """
    (h, c), width = call.states, 3 * outputs.shape[2]
    before = torch.cat([h[None], outputs[:-1]])
    gates = call.inputs.transpose(0, 1) @ call.kernel[:, :width]
    gates = gates + before @ call.recurrent_kernel[:, :width]
    if call.bias is not None:
        gates = gates + call.bias[:width]
    wide = torch.promote_types(gates.dtype, torch.float32)
    write, keep, new = gates.to(wide).chunk(3, 2)
    steps = torch.arange(len(outputs), device=outputs.device)
    valid = (steps[:, None] < lengths)[..., None]
    written = torch.where(valid, write.sigmoid() * new.tanh(), 0)
    log_kept = torch.where(valid, torch.nn.functional.logsigmoid(keep), 0)
    # The share of the carry before each step that survives to the last step.
    left = log_kept.flip(0).cumsum(0).flip(0).exp()
    total = c * left[0] + (written[:-1] * left[1:]).sum(0) + written[-1]
    return total.to(outputs.dtype)
