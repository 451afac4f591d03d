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
        return chunks.run(_run_whole, call, chunk_steps)

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult]:
        calls = [forward.with_tensors(), backward.with_tensors()]
        weights = [w for call in calls for w in native.weights_of(call)]
        outputs, *states = native.call_op(
            forward,
            [forward.inputs.transpose(0, 1)],
            [torch.stack(pair) for pair in zip(*(c.states for c in calls))],
            in_one_buffer(weights),
        )
        results = [
            native.result_of(forward, half, [state[i] for state in states])
            for i, half in enumerate(outputs.chunk(2, 2))
        ]
        return second_order.attach(calls, results)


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
    """Only a mask needs chunks, because handling it copies the sequence."""
    if call.mask is None:
        return call.inputs.shape[1]
    return max(_MIN_CHUNK_STEPS, chunks.steps_per_chunk(call))


def _run_whole(call: RNNCall) -> RNNResult:
    return second_order.attach([call], [native.run(_run_dense, call)])[0]


def _run_dense(call: RNNCall, steps: Tensor) -> list[Tensor]:
    weights = in_one_buffer(native.weights_of(call))
    states = [state[None] for state in call.states]
    return native.call_op(call, [steps], states, weights)


def in_one_buffer(weights: list[Tensor]) -> list[Tensor]:
    """Views of a buffer in cuDNN's layout: all matrices, then all biases.

    Given any other layout, torch warns and then makes this copy itself.
    """
    order = sorted(range(len(weights)), key=lambda i: -weights[i].ndim)
    buffer = torch.cat([weights[i].reshape(-1) for i in order])
    parts = dict(zip(order, buffer.split([weights[i].numel() for i in order])))
    return [parts[i].view(weight.shape) for i, weight in enumerate(weights)]
