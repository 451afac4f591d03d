"""Puts both a kernel and a loop in one graph, and lets the device decide.

The graph calls the loop, which is all that XLA, a converter or `vectorized_map`
sees. Grappler, TensorFlow's graph optimizer, swaps in the kernel if the call is
placed on the kernel's device. It can only swap functions of equal signature, so
the forward and the backward pass are each written as such a pair. The price is
that the loop's backward pass repeats its forward pass.
"""

import uuid
from functools import partial
from typing import Any

import tensorflow as tf

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.cudnn import Cudnn
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import once_per_graph
from keras.src.backend.tensorflow.recurrent.gradients import trace

KERNEL_DEVICE = "GPU"


class CudnnByDevice(Cudnn):
    def _place(self, op: Passes, outcome: Outcome) -> Passes:
        if tf.executing_eagerly() or in_symbolic_scope():
            return op
        if not outcome.required:
            outcome.ran("cudnn_or_loop")
            return OnlyOn(KERNEL_DEVICE, op)
        # A graph does not record a device scope that was opened outside it.
        scope = internals.eager_context().device_name
        device = tf.DeviceSpec.from_string(scope).device_type
        if device not in (None, KERNEL_DEVICE):
            outcome.fall_back(cudnn.device_blocker(device.lower()))
        return op


class OnlyOn(Passes):
    """Runs `passes` on one kind of device, and their loop anywhere else."""

    def __init__(self, device: str, passes: Passes) -> None:
        self.device, self.passes = device, passes
        self.saved_dtypes = passes.saved_dtypes

    def loop(self, key: Tensor, operands: Tensors) -> Tensors:
        return self.passes.loop(key, operands)

    def forward(self, key: Tensor, operands: Tensors) -> Tensors:
        return self._pair(self._forward, self._loop_forward, key, operands)

    def backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        return self._pair(self._backward, self._loop_backward, key, *tensors)

    def _forward(self, *tensors: Any) -> Tensors:
        """The kernel's forward pass. `_backward` reuses the same trace."""
        make = partial(trace, self.passes.forward, *tensors)
        return once_per_graph(self.passes.identity(), tensors, make)(*tensors)

    def _loop_forward(self, key: Tensor, operands: Tensors) -> Tensors:
        # No static shape, since the kernel's tensors may take their place.
        saved = [
            tf.compat.v1.placeholder_with_default(tf.zeros([0], dtype), None)
            for dtype in self.saved_dtypes
        ]
        return [*self.loop(key, operands), *saved]

    def _loop_backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        return self.passes.loop_backward(key, *tensors[:2])

    def _backward(
        self, key: Tensor, operands: Tensors, seeds: Tensors, outputs: Tensors
    ) -> Tensors:
        if self.saved_dtypes:
            # If nothing was saved, the forward pass ran on the loop.
            outputs = tf.cond(
                tf.size(outputs[len(seeds)], "int64") > 0,
                partial(list, outputs),
                lambda: list(self._forward(key, operands)),
            )
        return self.passes.backward(key, operands, seeds, outputs)

    def _pair(self, kernel: Function, loop: Function, *tensors: Any) -> Tensors:
        def make() -> tuple[Any, Any]:
            # The TFLite converter gives a meaning to a name such as "lstm_1".
            interface = f"keras_rnn_{uuid.uuid4().hex}"

            def implement(function: Function, device: str) -> Any:
                marks = {
                    "api_implements": interface,
                    "api_preferred_device": device,
                }
                return trace(function, *tensors, experimental_attributes=marks)

            elsewhere = "GPU" if self.device == "CPU" else "CPU"
            return implement(kernel, self.device), implement(loop, elsewhere)

        key = (self.passes.identity(), self.device, kernel.__name__)
        traced_kernel, traced_loop = once_per_graph(key, tensors, make)
        traced_kernel.add_to_graph()
        return traced_loop(*tensors)
