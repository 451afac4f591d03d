"""Runs torch's RNN ops on a CPU: oneDNN for an LSTM, or else a loop in C++."""

import functools
from collections.abc import Sequence

import torch

from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import GATES
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import fork
from keras.src.backend.torch.recurrent import native

# Limits rows * steps * units in one call of oneDNN, whose backward pass needs
# scratch memory in proportion to that.
_MAX_ELEMENTS = 2**21
# Limits the weights that are copied for an inference, to 16 MB in all.
_MAX_WEIGHTS = 2**21


class CpuKernel(Implementation):
    name, description = "cpu_kernel", "torch's CPU kernel"
    runtime: Runtime = "fused"
    errors = native.ERRORS

    def accepts(self, spec: Spec) -> bool:
        return has_op(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        if spec.steps is None or spec.batch is None:
            return True
        return op_pays_off(spec) and not _tight_loop_is_faster(spec)

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors()
        if call.spec.cell_type != "lstm" or call.spec.dtype != "float32":
            return chunks.run(functools.partial(native.run, _run_cpp), call)
        run_dense = functools.partial(_run_onednn, lstm_weights(call))
        run_whole = functools.partial(native.run, run_dense)
        return chunks.run(run_whole, call, _onednn_chunk_steps)


def is_plain_call(spec: Spec) -> bool:
    """Whether this is an eager call in full precision on a CPU."""
    return (
        spec.device == "cpu"
        and spec.dtype in ("float32", "float64")
        and not (spec.tracing or spec.transformed or spec.intercepted)
        and not spec.is_empty
        and fork.may_use_threads()
    )


def has_op(spec: Spec) -> bool:
    return (
        is_plain_call(spec)
        and not limits.overflows_on_padding(spec)
        and not spec.is_blocked_by("config")
    )


def reaches_onednn(spec: Spec) -> bool:
    return spec.cell_type == "lstm" and spec.dtype == "float32"


def op_pays_off(spec: Spec) -> bool:
    """Whether the op saves enough time for the copies that it needs."""
    batch, steps = spec.batch or 0, spec.steps or 0
    inputs = (spec.features or spec.units) + spec.units
    weights = inputs * spec.units * GATES[spec.cell_type]
    # The op makes up to four copies of the inputs, and two of the weights.
    if not chunks.can_afford_copies(spec, 4):
        return False
    if weights > _MAX_WEIGHTS and not spec.may_need_gradients:
        return False
    # These are nanoseconds, fitted on one x86 CPU. Only their ratios matter.
    if not reaches_onednn(spec):
        return steps * 12_000 >= 30_000 + 0.4 * weights
    # Without AVX-512, a large batch does not make up for having few steps.
    if steps < 8 and weights >= 2**16:
        return False
    saved_each_step = 25_000 + weights * (0.04 + 0.008 * batch)
    passes = 3 if spec.may_need_gradients else 1
    each_call = passes * 60_000 + 2.7 * weights
    return passes * steps * saved_each_step >= steps.bit_count() * each_call


def _tight_loop_is_faster(spec: Spec) -> bool:
    """The tight loop skips padding, and trains faster than the C++ loop."""
    if not spec.has_values:
        return False
    size = (spec.batch or 0) * spec.units
    if reaches_onednn(spec):
        return spec.masked and size >= 512
    is_small = size * (spec.steps or 0) < 2**13
    return not is_small and (spec.masked or spec.may_need_gradients)


def _run_cpp(call: RNNCall, steps: Tensor) -> Sequence[Tensor]:
    states = [state[None] for state in call.states]
    return native.call_op(call.spec, steps, states, native.weights_of(call))


def _run_onednn(
    weights: list[Tensor], call: RNNCall, steps: Tensor
) -> Sequence[Tensor]:
    """Pads the rows and splits the steps, so that oneDNN sees few shapes.

    oneDNN keeps about 0.5 MB for each shape that it has seen, up to 1,024.
    """
    count, rows, _ = steps.shape
    states = [state[None] for state in call.states]
    if spare := round_up(rows) - rows:
        pad = torch.nn.functional.pad
        steps, *states = (pad(x, (0, 0, 0, spare)) for x in (steps, *states))
    longest, sizes = max(1, _MAX_ELEMENTS // states[0].numel()), []
    while count:
        sizes.append(_power_of_two_within(min(count, longest)))
        count -= sizes[-1]
    if len(sizes) == 1 and not spare:
        return native.call_op(call.spec, steps, states, weights)

    outputs = []
    for part in steps.split(sizes):
        output, *states = native.call_op(call.spec, part, states, weights)
        outputs.append(output[:, :rows])
    return [torch.cat(outputs), *(state[:, :rows] for state in states)]


def lstm_weights(call: RNNCall) -> list[Tensor]:
    return [weight.contiguous() for weight in native.weights_of(call)]


def round_up(size: int) -> int:
    """Rounds up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    unit = 1 << max(size.bit_length() - 2, 0)
    return -(-size // unit) * unit


def _power_of_two_within(size: int) -> int:
    return 1 << (size.bit_length() - 1)


def _onednn_chunk_steps(call: RNNCall) -> int:
    steps = chunks.steps_per_chunk(call)
    fits = call.inputs.shape[1] <= steps
    return steps if fits else _power_of_two_within(steps)
