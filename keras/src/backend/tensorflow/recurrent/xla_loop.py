"""The loop compiled by XLA, inside a graph that is not."""

import functools
from typing import Any

import tensorflow as tf

from keras.src import backend
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import GATES
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent.by_device import SwappedIn
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import once_per_graph
from keras.src.backend.tensorflow.recurrent.gradients import pullback
from keras.src.backend.tensorflow.recurrent.gradients import trace
from keras.src.backend.tensorflow.recurrent.graph_loop import GraphLoop
from keras.src.backend.tensorflow.recurrent.graph_loop import LoopPasses

# XLA saves a fixed time on each step, but multiplies matrices more slowly. So
# on a CPU it cannot win with more multiplications in a step than this.
_MOST_XLA_WORK = 2**22


class XlaPasses(LoopPasses):
    """XLA cannot hand over a loop's saved steps, so `backward` runs it anew."""

    def forward(self, mask: Tensor, operands: Tensors) -> Tensors:
        return self._under_xla(self.loop, mask, operands)

    def backward(self, mask: Tensor, *tensors: Tensors) -> Tensors:
        def gradients(mask: Tensor, *tensors: Tensors) -> Tensors:
            return pullback(functools.partial(self.loop, mask), *tensors)

        return self._under_xla(gradients, mask, *tensors[:2])

    def _under_xla(self, function: Function, *tensors: Any) -> Tensors:
        make = functools.partial(trace, function, *tensors, jit_compile=True)
        key = (self.identity(), function.__name__)
        return once_per_graph(key, tensors, make)(*tensors)


class XlaLoop(GraphLoop):
    """Only autotuning picks this: compiling takes seconds for each shape."""

    name, description = "xla_loop", "a loop that XLA compiles"
    needs_autotuning = True

    def is_worthwhile(self, spec: Spec) -> bool:
        # With an open length, XLA would compile again for almost every batch.
        if not (spec.steps and spec.features and tf.test.is_built_with_xla()):
            return False
        inputs = (spec.batch or 32) * (spec.features + spec.units)
        work = inputs * spec.units * GATES[spec.cell_type]
        return spec.has_gpu or work <= _MOST_XLA_WORK

    def function(self, settings: RNNCall) -> Function:
        if backend.rnn._is_gpu_available():
            return XlaPasses(settings)
        return SwappedIn("CPU", XlaPasses(settings))
