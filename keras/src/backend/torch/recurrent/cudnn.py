"""Runs torch's RNN ops on a GPU, with cuDNN or without it."""

from collections.abc import Sequence

import torch

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import flat_weights
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import second_order

# A shorter chunk would spend more time launching kernels than running them.
_MIN_CHUNK_STEPS = 256


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    tuning_key = native.TUNING_KEY
    runtime: Runtime = "cudnn"
    errors = native.ERRORS
    is_bidirectional = True

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return [*spec.vetoes, *limits.of_torch(spec)]

    def run(self, call: RNNCall) -> RNNResult:
        if call.mask is None:
            return _run_unmasked([call.with_tensors()])[0]
        return chunks.run(_run_masked, call, chunk_steps)

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult]:
        return _run_unmasked([forward.with_tensors(), backward.with_tensors()])


class OtherGpuKernel(Cudnn):
    """Makes the same calls, where torch does not pass them on to cuDNN."""

    name, runtime = "other_gpu_kernel", "fused"
    description = "MIOpen, or torch's own GPU kernel"

    def accepts(self, spec: Spec) -> bool:
        if spec.context.device != "gpu":
            return False
        has_cudnn = spec.context.has_gpu and torch.backends.cudnn.enabled
        if has_cudnn and not (torch.version.hip or _lacks_dtype(spec)):
            return False
        return native.computes_cell(spec) and not limits.of_torch(spec)


def _lacks_dtype(spec: Spec) -> bool:
    return any([blocker.code == "dtype" for blocker in spec.vetoes])


@torch.compiler.assume_constant_result
def has_bfloat16_kernel() -> bool:
    return (
        torch.cuda.is_available()
        and (torch.backends.cudnn.version() or 0) >= 91300
        and torch.cuda.get_device_capability()[0] >= 8
    )


def chunk_steps(call: RNNCall) -> int:
    """A mask needs chunks, because handling it copies the sequence."""
    return max(_MIN_CHUNK_STEPS, chunks.steps_per_chunk(call))


def _run_unmasked(calls: list[RNNCall]) -> list[RNNResult]:
    """Runs one direction, or both.

    A small layer's GPU waits for the host, so every op that is saved here
    makes the whole call faster.
    """
    call, is_both = calls[0], len(calls) == 2
    inputs = call.inputs.flip(1) if call.go_backwards else call.inputs
    if is_both:
        states = [torch.stack(x) for x in zip(call.states, calls[1].states)]
    else:
        states = [state.unsqueeze(0) for state in call.states]
    weights = flat_weights.for_cudnn(calls)
    outputs, *states = native.call_op(call, [inputs], states, weights, True)
    results = [
        native.result_of(call, sequence, states, direction)
        for direction, sequence in enumerate(
            outputs.chunk(2, 2) if is_both else [outputs]
        )
    ]
    return second_order.attach(calls, results)


def _run_masked(call: RNNCall) -> RNNResult:
    return second_order.attach([call], [native.run(_run_dense, call)])[0]


def _run_dense(call: RNNCall, steps: Tensor) -> list[Tensor]:
    states = [state[None] for state in call.states]
    return native.call_op(call, [steps], states, flat_weights.for_cudnn([call]))
