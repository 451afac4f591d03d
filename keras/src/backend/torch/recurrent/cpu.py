"""torch's RNN ops on a CPU: oneDNN for most LSTMs, and else a loop in C++."""

import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.problem import GATES
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.torch.recurrent import native

_OFF_CPU = cudnn.input_blocker(
    "device", "The call is off the CPU, or under autocast or a counter.", ""
)
# oneDNN keeps some 0.5 MB for each shape that it has seen, for 1,024 shapes.
# After this many, it only gets shapes from a short list.
_MAX_EXACT_SHAPES = 16
_exact_shapes: set[tuple[int, int]] = set()
_MAX_ELEMENTS = 2**21


def weight_count(spec: Spec) -> int:
    rows = (spec.features or spec.units) + spec.units
    return rows * spec.units * GATES[spec.cell_type]


def round_up(size: int) -> int:
    """To a power of two, or halfway between two of them."""
    unit = 1 << max(size.bit_length() - 2, 0)
    return -(-size // unit) * unit


def _is_affordable(steps: int, rows: int) -> bool:
    if len(_exact_shapes) < _MAX_EXACT_SHAPES:
        _exact_shapes.add((steps, rows))
    return (steps, rows) in _exact_shapes


def _suits_the_tight_loop(spec: Spec) -> bool:
    """That skips padding, and trains faster than the loops in C++."""
    size = (spec.batch or 0) * spec.units
    if spec.context.valid_share is None or "16" in spec.dtype:
        return False
    if spec.cell_type == "lstm" and spec.dtype == "float32":
        return spec.masked and size >= 512
    is_small = size * (spec.steps or 0) < 2**13
    return not is_small and (spec.masked or spec.context.may_need_gradients)


def lstm_weights(call: RNNCall) -> list[Tensor]:
    return [weight.contiguous() for weight in native.weights_of(call)]


class CpuKernel(native.Native):
    name, description = "cpu_kernel", "torch's CPU kernel"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        if spec.context.device != "cpu" or spec.context.intercepted:
            return [_OFF_CPU]
        spec = spec._replace(context=spec.context._replace(has_gpu=False))
        return native.equation_blockers(spec) + native.call_blockers(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        """Whether the steps save more time than repacking the weights takes."""
        if spec.steps is None or spec.batch is None:
            return True
        weights = weight_count(spec)
        if spec.dtype == "float16" or (
            spec.dtype == "bfloat16"
            and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
        ):
            return False
        if _suits_the_tight_loop(spec):
            return False
        # Nanoseconds, measured on one x86 machine. Only their ratio matters.
        if spec.cell_type != "lstm" or spec.dtype == "float64":
            return spec.steps * 12_000 >= 30_000 + 0.4 * weights
        # Without AVX-512, many rows do not make up for few steps.
        if spec.steps < 8 and weights >= 2**16:
            return False
        saved = 25_000 + weights * (0.04 + 0.008 * spec.batch)
        passes = 3 if spec.context.may_need_gradients else 1
        return passes * (spec.steps * saved - 60_000) >= 2.7 * weights

    def for_many_runs(self, call: RNNCall) -> RNNCall:
        if call.cell_type != "lstm":
            return call
        kernel, recurrent_kernel, *_ = lstm_weights(call)
        return call._replace(
            kernel=kernel.T, recurrent_kernel=recurrent_kernel.T
        )

    def run_dense(self, call: RNNCall, steps: Tensor) -> list[Tensor]:
        states = [state[None] for state in call.states]
        if call.cell_type != "lstm":
            return native.call_op(
                call, [steps], states, native.weights_of(call)
            )
        weights, (count, rows, _) = lstm_weights(call), steps.shape
        sizes, spare = [count], 0
        if not _is_affordable(count, rows):
            sizes = [
                1 << i for i in range(count.bit_length()) if count >> i & 1
            ]
            spare = round_up(rows) - rows
            pad = torch.nn.functional.pad
            steps, *states = (
                pad(x, (0, 0, 0, spare)) for x in (steps, *states)
            )
        # The backward pass needs scratch memory for one call at a time.
        while max(sizes) * states[0].numel() > _MAX_ELEMENTS and max(sizes) > 1:
            sizes = [
                n for size in sizes for n in (size // 2, size - size // 2) if n
            ]
        if len(sizes) == 1 and not spare:
            return native.call_op(call, [steps], states, weights)

        outputs = []
        for piece in steps.split(sizes):
            output, *states = native.call_op(call, [piece], states, weights)
            outputs.append(output[:, :rows])
        return [torch.cat(outputs), *(state[:, :rows] for state in states)]
