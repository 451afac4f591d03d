"""Puts cuDNN and a loop in one graph, for Grappler to pick by device.

The forward and backward passes are each a pair of functions with one signature.
Differentiating a pair instead would give its two members different signatures,
which Grappler can only reconcile when both passes are in the same graph. The
price is that the loop's backward pass repeats its forward pass.
"""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.cudnn import Cudnn
from keras.src.backend.tensorflow.recurrent.cudnn_op import CudnnOp
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import pullback

KERNEL_DEVICE, LOOP_DEVICE = "GPU", "CPU"


class CudnnByDevice(Cudnn):
    def _run_op(
        self,
        op: CudnnOp,
        call: RNNCall,
        lengths: Tensor,
        operands: list[Tensor],
    ) -> Sequence[Tensor]:
        if tf.executing_eagerly() or in_symbolic_scope():
            return super()._run_op(op, call, lengths, operands)
        if call.outcome.required:
            # A graph does not record a device scope that was opened outside it.
            scope = internals.eager_context().device_name
            device = tf.DeviceSpec.from_string(scope).device_type
            if device not in (None, KERNEL_DEVICE):
                call.outcome.fall_back(cudnn.device_blocker(device.lower()))
            return super()._run_op(op, call, lengths, operands)
        call.outcome.ran("cudnn_or_loop")
        forward = partial(_by_device, op.forward, partial(_loop_forward, op))
        passes = (partial(f, op) for f in (_kernel_backward, _loop_backward))
        backward = partial(_by_device, *passes)
        return op.differentiable(lengths, forward, backward)(*operands)


def _by_device(kernel: Function, loop: Function, *tensors: Tensor) -> Any:
    # The TFLite converter gives a meaning to names that start with "lstm".
    interface = f"keras_rnn_{uuid.uuid4().hex}"

    def implement(function: Function, device: str) -> Any:
        attributes = {
            "api_implements": interface,
            "api_preferred_device": device,
        }
        # Calling the `tf.function` itself would count as excessive retracing.
        return tf.function(
            lambda *tensors: function(*tensors),
            autograph=False,
            experimental_attributes=attributes,
        ).get_concrete_function(*tensors)

    implement(kernel, KERNEL_DEVICE).add_to_graph()
    return implement(loop, LOOP_DEVICE)(*tensors)


def _loop_forward(op: CudnnOp, *tensors: Tensor) -> Sequence[Tensor]:
    # No static shape, since cuDNN's reserves may take their place.
    reserves = [
        tf.compat.v1.placeholder_with_default(tf.zeros([0], dtype), None)
        for dtype in (tensors[1].dtype, "int8")
    ]
    return [*op.loop(*tensors), *reserves]


def _loop_backward(
    op: CudnnOp, lengths: Tensor, *tensors: Tensor
) -> Sequence[Tensor]:
    count = op.operand_count
    return pullback(partial(op.loop, lengths), count)(*tensors[: 2 * count - 1])


def _kernel_backward(op: CudnnOp, *tensors: Tensor) -> Sequence[Tensor]:
    # Without a reserve, the forward pass ran on another device.
    return tf.cond(
        tf.size(tensors[-2], "int64") > 0,
        lambda: op.backward(*tensors),
        lambda: _loop_backward(op, *tensors),
    )
