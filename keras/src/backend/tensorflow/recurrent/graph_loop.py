"""The loop in a graph of its own, with or without XLA."""

import functools
from typing import Any

import tensorflow as tf

from keras.src import backend
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.problem import GATES
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import pullback
from keras.src.backend.tensorflow.recurrent.gradients import trace
from keras.src.backend.tensorflow.recurrent.loop import run_loop
from keras.src.backend.tensorflow.recurrent.placement import OnlyOn

# XLA saves a fixed time on each step, and its products are slower. The work is
# the multiplications in one step.
_FEWEST_XLA_STEPS, _MOST_XLA_WORK = 32, 2**20
_NEEDS_CELL = Blocker(
    "config",
    "cell",
    "The layer unrolls, drops inside the cell, or has a custom activation.",
    "Use the generic loop.",
)


class LoopPasses(Passes):
    """A call's `operands()` give `outputs, *states`."""

    def __init__(self, settings: RNNCall) -> None:
        self.settings = settings

    def loop(self, mask: Tensor, operands: Tensors) -> Tensors:
        _, y, states = run_loop(self.settings.with_operands(mask, operands))
        return [y, *states]


class GraphLoop(Implementation):
    name, description = "loop", "a compiled loop"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        blockers = internals.BLOCKERS + limits.empty_blockers(spec)
        # A user's activation may have weights or side effects.
        is_plain = all(
            getattr(f, "__module__", "") == "keras.src.activations.activations"
            for f in (spec.activation, spec.recurrent_activation)
            if f is not None
        )
        if spec.unroll or spec.drops_inside or not is_plain:
            blockers.append(_NEEDS_CELL)
        return blockers

    def is_worthwhile(self, spec: Spec) -> bool:
        # Under a tape, a graph's higher orders would take seconds to derive.
        is_eager = (
            tf.executing_eagerly() and not spec.context.may_need_gradients
        )
        is_debugging = tf.config.functions_run_eagerly()
        return is_eager and spec.context.device == "cpu" and not is_debugging

    def function(self, settings: RNNCall) -> Function:
        """`(mask, operands) -> outputs, *states`, to be called in a graph."""
        return LoopPasses(settings).loop

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors().with_bias()
        operands = [tf.convert_to_tensor(x) for x in call.operands()]
        if internals.is_forward_mode(operands):
            return run_loop(call)
        if tf.executing_eagerly():
            sizes = (call.mask is not None, *(x.shape for x in operands[1:4]))
            function = _traced(self, call.settings(), len(call.states), *sizes)
        else:
            function = self.function(call.settings())
        outputs, *states = function(call.mask, operands)
        return outputs[:, -1], outputs, states


@functools.lru_cache(maxsize=128)
def _traced(
    loop: GraphLoop, settings: RNNCall, states: int, masked: bool, *weights: Any
) -> Function:
    """One graph for every batch size and length."""
    features, units = weights[0][0], weights[1][0]
    shapes = [(None, None, features), *weights, *[(None, units)] * states]
    return trace(
        loop.function(settings),
        tf.TensorSpec((None, None), "bool") if masked else None,
        [tf.TensorSpec(shape, settings.dtype) for shape in shapes],
    )


class XlaPasses(LoopPasses):
    """A loop's saved steps cannot leave XLA, so its gradient repeats it."""

    def forward(self, mask: Tensor, operands: Tensors) -> Tensors:
        return _under_xla(self.loop, mask, operands)

    def backward(self, mask: Tensor, *tensors: Tensors) -> Tensors:
        def gradients(mask: Tensor, *tensors: Tensors) -> Tensors:
            return pullback(functools.partial(self.loop, mask), *tensors)

        return _under_xla(gradients, mask, *tensors[:2])


def _under_xla(function: Function, *tensors: Any) -> Tensors:
    return trace(function, *tensors, jit_compile=True)(*tensors)


class XlaLoop(GraphLoop):
    name, description = "xla_loop", "a loop that XLA compiles"

    def is_worthwhile(self, spec: Spec) -> bool:
        # XLA compiles again for each shape.
        if not (spec.batch and spec.steps and spec.features):
            return False
        weights = (
            GATES[spec.cell_type] * spec.units * (spec.features + spec.units)
        )
        return (
            spec.steps >= _FEWEST_XLA_STEPS
            and max(spec.batch, 4) * weights <= _MOST_XLA_WORK
            and is_cpu_graph(spec)
            and not spec.context.has_gpu
            and tf.test.is_built_with_xla()
        )

    def function(self, settings: RNNCall) -> Function:
        if backend.rnn._is_gpu_available():
            return XlaPasses(settings)
        return OnlyOn("CPU", XlaPasses(settings))


def is_cpu_graph(spec: Spec) -> bool:
    """Whether this is a full-precision trace that TensorFlow's CPU will run."""
    context = spec.context
    return (
        context.device == "cpu"
        and not (tf.executing_eagerly() or context.xla or context.export)
        and not in_symbolic_scope()
        and spec.dtype in ("float32", "float64")
    )
