"""A loop of ordinary torch ops, which any tracer or transform can follow."""

from typing import Any

import torch

from keras.src.backend.common import cudnn_rules
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.masking import output_sources
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import fork

_NATIVE = {"tanh": torch.tanh, "sigmoid": torch.sigmoid, "relu": torch.relu}


class Loop(Implementation):
    name, description = "loop", "a slower Python loop"

    def is_worthwhile(self, spec: Spec) -> bool:
        if spec.device != "cpu" or spec.tracing:
            return True
        # The generic loop multiplies float16 matrices in float32, which is
        # several times faster on most CPUs.
        is_risky = spec.dtype == "float16" or not fork.may_use_threads()
        if is_risky and _replaces_generic_loop(spec):
            return False
        return may_copy_inputs(spec)

    def run(self, call: RNNCall) -> RNNResult:
        return chunks.run(run_loop, call)


def _replaces_generic_loop(spec: Spec) -> bool:
    """Whether Keras 3.16 gives this call the generic loop."""
    return spec.masked or not (spec.stock_calls_backend and spec.reset_after)


def may_copy_inputs(spec: Spec) -> bool:
    """The generic loop keeps no copy of the inputs for its backward pass."""
    if spec.may_need_gradients and _replaces_generic_loop(spec):
        return chunks.can_afford_copies(spec, 2)
    return True


def activation_name(activation: Any) -> str:
    """Its name if it is one of `keras.activations`, and `""` if not."""
    # Elsewhere, a name such as `hard_sigmoid` may stand for another formula.
    module = getattr(activation, "__module__", None)
    is_keras = module == "keras.src.activations.activations"
    return (is_keras and cudnn_rules.activation_name(activation)) or ""


def _native(activation: Any) -> Any:
    """Prefers torch's own function, which skips Keras's checks at each step."""
    return _NATIVE.get(activation_name(activation), activation)


def run_loop(call: RNNCall) -> RNNResult:
    call = call.with_spec(
        activation=_native(call.spec.activation),
        recurrent_activation=_native(call.spec.recurrent_activation),
    )
    cell = CellMath(call, torch.chunk, torch.cat)
    inputs, valid = call.inputs.transpose(0, 1), None
    if call.mask is not None:
        # The inputs' gradient takes its layout from `valid`, and so is
        # time-major in memory, as it is on the generic loop.
        valid = call.mask.T.contiguous()[..., None]
        inputs = torch.where(valid, inputs, 0)
    # Indexing each step instead would make the backward pass quadratic.
    steps = cell.project(inputs).unbind(0)
    if call.spec.go_backwards:
        steps = steps[::-1]
        valid = None if valid is None else valid.flip(0)

    states, outputs = call.states, []
    for t, projected in enumerate(steps):
        new = cell.step(projected, states)
        if valid is not None:
            is_valid = valid[t]
            new = [torch.where(is_valid, *pair) for pair in zip(new, states)]
        states = new
        if call.spec.return_sequences:
            outputs.append(states[0])

    last = states[0]
    sequence = torch.stack(outputs) if outputs else None
    if valid is not None:
        sources = output_sources(torch, call.spec, valid.transpose(0, 1).long())
        has_source = (sources > 0).transpose(0, 1).contiguous()
        last = torch.where(has_source[-1], last, 0)
        if sequence is not None:
            sequence = torch.where(has_source, sequence, 0)
    if sequence is None:
        return last, last[:, None], states
    return last, sequence.transpose(0, 1), states
