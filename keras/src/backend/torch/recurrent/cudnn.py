"""Runs torch's RNN ops on a GPU, with cuDNN or without it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from keras.src.backend.common import in_stateless_scope
from keras.src.backend.common.cudnn import KERNELS
from keras.src.backend.common.recurrent.rnn_call import BothResults
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import STATE_COUNTS
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.ops import core
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import gpu_op
from keras.src.backend.torch.recurrent import native

# A shorter chunk would spend more time launching kernels than running them.
_MIN_CHUNK_STEPS = 256
# With these blockers, torch's op still runs on the GPU, but without cuDNN.
_NO_CUDNN = ("amd_gpu", "disabled", "dtype", "no_cuda", "no_gpu")


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = native.ERRORS
    is_bidirectional = True

    def accepts(self, spec: Spec) -> bool:
        return not spec.blockers

    def run(self, call: RNNCall) -> RNNResult:
        if call.mask is not None:
            run_whole = functools.partial(native.run, _run_dense)
            return chunks.run(run_whole, call, _chunk_steps)
        spec, inputs = call.spec, call.inputs
        states = [state.unsqueeze(0) for state in _read(call.states, inputs)]
        inputs = inputs.flip(1) if spec.go_backwards else inputs
        output, *states = _run_op(spec, inputs, states, call.weights)
        if not spec.return_sequences:
            output = states[0].squeeze(0)
        elif output.requires_grad and not gpu_op.had_kernel(spec):
            # cuDNN's backward pass reads the original.
            output = output.clone()
        if not spec.reads_states:
            return output, output, []
        states = [state.squeeze(0) for state in states]
        if spec.return_sequences:
            return output.select(1, -1), output, states
        # The caller may change the output in place, and the state must stay.
        output = output.clone()
        return output, output.unsqueeze(1), states

    def run_both(self, forward: RNNCall, backward: RNNCall) -> BothResults:
        spec, inputs = forward.spec, forward.inputs
        states = [torch.stack(x) for x in zip(forward.states, backward.states)]
        weights = forward.weights + backward.weights
        output, *states = _run_op(spec, inputs, states, weights)
        if spec.return_sequences:
            # This makes it a tensor of its own, as a concatenation would be.
            output = output.clone(memory_format=torch.contiguous_format)
        else:
            output = states[0].transpose(0, 1).flatten(1)
        if not spec.reads_states:
            return output, []
        if not spec.return_sequences:
            # For a batch of one row, it is still a view of the state.
            output = output.clone()
        return output, [state[i] for i in (0, 1) for state in states]


class OtherGpuKernel(Cudnn):
    """Makes the same calls, where torch does not pass them on to cuDNN."""

    name, runtime = "other_gpu_kernel", "fused"
    description = "MIOpen, or torch's own GPU kernel"

    def accepts(self, spec: Spec) -> bool:
        if spec.device != "gpu" or not spec.blockers:
            return False
        is_float = spec.dtype in KERNELS["torch"].dtypes
        return is_float and all([b.code in _NO_CUDNN for b in spec.blockers])


def _chunk_steps(call: RNNCall) -> int:
    """A mask needs chunks, because handling it copies the sequence."""
    return max(_MIN_CHUNK_STEPS, chunks.steps_per_chunk(call))


def _run_op(
    spec: Spec, inputs: Tensor, states: list[Tensor], weights: Sequence[Any]
) -> Sequence[Tensor]:
    if not states:
        zeros = inputs.new_zeros(
            (len(weights) // 3, inputs.shape[0], spec.units)
        )
        states = [zeros] * STATE_COUNTS[spec.cell_type]
    return gpu_op.run(spec, inputs, states, _read(weights, inputs))


def _read(operands: Sequence[Any], inputs: Tensor) -> list[Tensor]:
    """Returns the operands' values, with the dtype and device of `inputs`."""
    dtype, device, values = inputs.dtype, inputs.device, []
    may_be_replaced = bool(operands) and in_stateless_scope()
    for operand in operands:
        is_stored = type(operand) is core.Variable and not may_be_replaced
        value = operand._value if is_stored else operand
        if operand is not None and not (
            torch.is_tensor(value)
            and (value.dtype, value.device) == (dtype, device)
        ):
            value = core.convert_to_tensor(operand, dtype)
        values.append(value)
    return values


def _run_dense(call: RNNCall, steps: Tensor) -> Sequence[Tensor]:
    spec = call.spec._replace(return_sequences=True, reads_states=False)
    states = [state.unsqueeze(0) for state in call.states]
    outputs = _run_op(spec, steps.transpose(0, 1), states, call.weights)[0]
    # A masked call takes its final states from the outputs.
    return [outputs.transpose(0, 1)]
