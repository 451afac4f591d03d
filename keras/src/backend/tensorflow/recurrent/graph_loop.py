"""The loop as a graph of its own, for eager calls."""

import functools
import os
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.cells import has_keras_activations
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import trace
from keras.src.backend.tensorflow.recurrent.loop import run_loop

_FIRST_PROCESS = os.getpid()


class LoopPasses(Passes):
    """Takes a mask and a call's `operands()`. Gives `outputs, *states`."""

    def __init__(self, settings: RNNCall) -> None:
        self.settings = settings

    def loop(self, mask: Tensor, operands: Tensors) -> Tensors:
        last, y, states = run_loop(self.settings.with_operands(mask, operands))
        # Where `y` holds only the last step, tf2onnx fills it with all steps.
        return [
            y if self.settings.spec.return_sequences else last[:, None],
            *states,
        ]


class GraphLoop(Implementation):
    """Runs an eager call as one cached graph, not op by op."""

    name, description = "loop", "a compiled loop"

    def accepts(self, spec: Spec) -> bool:
        needs_steps = spec.unroll or spec.drops_inside or spec.is_empty
        return has_keras_activations(spec) and not needs_steps

    def is_worthwhile(self, spec: Spec) -> bool:
        # A trace keeps the generic loop, the one that converters know. Under a
        # tape, deriving a graph's second gradient would take seconds.
        if spec.is_staged or spec.may_need_gradients:
            return False
        # A debugger wants to see each op.
        if spec.intercepted or tf.config.functions_run_eagerly():
            return False
        # A graph waits for worker threads, which a forked child does not have.
        return spec.device == "cpu" and os.getpid() == _FIRST_PROCESS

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
        [tf.TensorSpec(shape, settings.spec.dtype) for shape in shapes],
    )
