"""torch's RNN ops on a GPU: cuDNN, or what torch runs there without it."""

from collections.abc import Sequence

import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import second_order

# With fewer, launching a piece's kernels would take longer than running them.
_MIN_PIECE_STEPS = 256
_OLD_FOR_BFLOAT16 = cudnn.environment_blocker(
    "dtype",
    "bfloat16 needs cuDNN 9.13 and compute capability 8.",
    "Use such a machine, or dtype='mixed_float16'.",
)
_NOT_OTHER = cudnn.environment_blocker(
    "no_kernel", "The call is off the GPU, or torch would run cuDNN.", ""
)


@torch.compiler.assume_constant_result
def _has_bfloat16_kernel() -> bool:
    return (
        torch.cuda.is_available()
        and (torch.backends.cudnn.version() or 0) >= 91300
        and torch.cuda.get_device_capability()[0] >= 8
    )


def _lacks_dtype(spec: Spec) -> bool:
    # Without a GPU it is not known, so a report must not say no.
    is_bfloat16 = spec.dtype == "bfloat16" and spec.context.has_gpu
    return is_bfloat16 and not _has_bfloat16_kernel()


def in_one_buffer(weights: list[Tensor]) -> list[Tensor]:
    """Views of a buffer in cuDNN's layout: all matrices, then all biases.

    With anything else torch warns, and makes this copy itself.
    """
    order = sorted(range(len(weights)), key=lambda i: -weights[i].ndim)
    buffer = torch.cat([weights[i].reshape(-1) for i in order])
    parts = dict(zip(order, buffer.split([weights[i].numel() for i in order])))
    return [parts[i].view(weight.shape) for i, weight in enumerate(weights)]


class Cudnn(native.Native):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    is_bidirectional = True

    def unsupported(self, spec: Spec) -> list[Blocker]:
        blockers = [*spec.vetoes, *native.call_blockers(spec)]
        if _lacks_dtype(spec):
            blockers.append(_OLD_FOR_BFLOAT16)
        return blockers

    def piece_steps(self, call: RNNCall) -> int:
        if call.mask is None:
            return call.inputs.shape[1]
        return max(_MIN_PIECE_STEPS, super().piece_steps(call))

    def run_dense(self, call: RNNCall, steps: Tensor) -> list[Tensor]:
        weights = in_one_buffer(native.weights_of(call))
        states = [state[None] for state in call.states]
        return native.call_op(call, [steps], states, weights)

    def run_whole(self, call: RNNCall) -> RNNResult:
        return second_order.attach([call], [super().run_whole(call)])[0]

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
    name, runtime = "other_gpu_kernel", "fused"
    description = "MIOpen, or torch's own GPU kernel"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        flags = torch.backends.cudnn
        if spec.context.device != "gpu" or not (
            torch.version.hip
            or not (spec.context.has_gpu and flags.enabled)
            or _lacks_dtype(spec)
        ):
            return [_NOT_OTHER]
        return native.equation_blockers(spec) + native.call_blockers(spec)
