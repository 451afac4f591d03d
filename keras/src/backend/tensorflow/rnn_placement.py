"""Puts cuDNN and a loop in one graph, for Grappler to pick by device.

The forward and backward passes are each a pair of functions with one signature.
Differentiating a pair instead would give its two members different signatures,
which Grappler can only reconcile when both passes are in the same graph. The
price is that the loop's backward pass repeats its forward pass.
"""

import contextlib
import uuid
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager import forwardprop_util
from tensorflow.python.eager import record

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.placement import BY_DEVICE
from keras.src.backend.common.placement import current_placement
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.tensorflow import rnn_portable
from keras.src.backend.tensorflow.rnn_portable import Function

KERNEL_DEVICE, LOOP_DEVICE = "GPU", "CPU"
_FORWARD_MODE = cudnn.input_blocker(
    "transform",
    "A ForwardAccumulator is watching, and cuDNN has no forward mode.",
    "Use tf.GradientTape.",
)


def device_blocker(device: str) -> cudnn.Blocker | None:
    device_type = tf.DeviceSpec.from_string(device).device_type
    if device_type in (None, KERNEL_DEVICE):
        return None
    return cudnn.device_blocker(device)


def cudnn_rnn(**op: Any) -> Any:
    """`tf.raw_ops.CudnnRNNV3`, with a loop beside it in a graph."""
    placement = current_placement()
    if placement is None or in_symbolic_scope():
        return tf.raw_ops.CudnnRNNV3(**op)
    passes, lengths = _Passes(op["rnn_mode"]), op["sequence_lengths"]
    operands = [op["input"], op["params"], op["input_h"], op["input_c"]]
    operands = operands[: 2 + passes.state_count]

    if forwardprop_util.pack_tangents(operands)[1]:
        placement.fall_back(_FORWARD_MODE)
        y, *states = _forward_mode(passes, lengths, operands)
    elif tf.executing_eagerly() or placement.required:
        # A graph does not record a device scope that was opened outside it.
        if blocker := device_blocker(context.context().device_name):
            placement.fall_back(blocker)
        return tf.raw_ops.CudnnRNNV3(**op)
    else:
        placement.ran(BY_DEVICE)
        y, *states = _paired(passes, lengths)(*operands)
    return y, states[0], states[-1], None, None


def _forward_mode(passes: "_Passes", lengths: Tensor, operands: Any) -> Any:
    if not tf.executing_eagerly():
        raise ValueError(
            "Neither cuDNN nor tf.while_loop supports a ForwardAccumulator "
            "that is opened inside a tf.function. Open it outside, or pass "
            "use_cudnn=False and unroll=True to the layer."
        )
    return rnn_portable.forward(passes.cell_type, lengths)(*operands)


def _paired(passes: "_Passes", lengths: Tensor) -> Function:
    @tf.custom_gradient
    def run(*operands: Tensor) -> Any:
        # A tape that saw this call could replace it with the loop's gradient.
        with record.stop_recording():
            results = _by_device(
                passes.kernel_forward, passes.loop_forward, lengths, *operands
            )
            results = [tf.stop_gradient(result) for result in results]

        def gradient(*seeds: Tensor) -> Any:
            seeds = tuple(map(tf.convert_to_tensor, seeds))
            arguments = (lengths, *operands, *seeds, *results)
            return _by_device(
                passes.kernel_backward, passes.loop_backward, *arguments
            )

        return results[:-2], gradient

    return run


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
            function, autograph=False, experimental_attributes=attributes
        ).get_concrete_function(*tensors)

    implement(kernel, KERNEL_DEVICE).add_to_graph()
    return implement(loop, LOOP_DEVICE)(*tensors)


class _Passes:
    """Forward: `lengths, x, weights, *states` -> `y, *states, 2 reserves`.

    Backward takes those inputs, the gradients of `y, *states`, and those
    outputs. It returns the gradients of `x, weights, *states`.
    """

    def __init__(self, cell_type: str) -> None:
        self.cell_type = cell_type
        self.state_count = 2 if cell_type == "lstm" else 1

    def loop_forward(self, lengths: Tensor, *operands: Tensor) -> list[Tensor]:
        results = rnn_portable.forward(self.cell_type, lengths)(*operands)
        # No static shape, since cuDNN's reserves may take their place.
        reserves = [
            tf.compat.v1.placeholder_with_default(tf.zeros([0], dtype), None)
            for dtype in (operands[0].dtype, "int8")
        ]
        return [*results, *reserves]

    def loop_backward(self, lengths: Tensor, *tensors: Tensor) -> Any:
        forward = rnn_portable.forward(self.cell_type, lengths)
        count = 2 + self.state_count
        return rnn_portable.pullback(forward, count)(*tensors[: 2 * count - 1])

    def kernel_forward(
        self, lengths: Tensor, *operands: Tensor
    ) -> list[Tensor]:
        arguments = self._arguments(lengths, *operands)
        y, h, c, *reserves = tf.raw_ops.CudnnRNNV3(
            is_training=True, **arguments
        )
        return [y, *[h, c][: self.state_count], *reserves]

    def kernel_backward(self, lengths: Tensor, *tensors: Tensor) -> Any:
        count = 2 + self.state_count
        dy, *d_states = tensors[count : 2 * count - 1]
        y, *states, reserve, host_reserved = tensors[2 * count - 1 :]

        def run_kernel() -> list[Tensor]:
            dx, dh, dc, dw = tf.raw_ops.CudnnRNNBackpropV3(
                **self._arguments(lengths, *tensors[:count]),
                output=y,
                output_h=states[0],
                output_c=self._carry(states),
                output_backprop=dy,
                output_h_backprop=d_states[0],
                output_c_backprop=self._carry(d_states),
                reserve_space=reserve,
                host_reserved=host_reserved,
            )
            return [dx, dw, dh, dc][:count]

        # Without a reserve, the forward pass ran on another device.
        return tf.cond(
            tf.size(reserve, "int64") > 0,
            run_kernel,
            lambda: self.loop_backward(lengths, *tensors),
        )

    def _arguments(
        self, lengths: Tensor, x: Tensor, weights: Tensor, *states: Tensor
    ) -> dict[str, Any]:
        return {
            "input": x,
            "input_h": states[0],
            "input_c": self._carry(states),
            "params": weights,
            "sequence_lengths": lengths,
            "rnn_mode": self.cell_type,
            "time_major": False,
        }

    def _carry(self, states: Any) -> Tensor:
        return states[1] if states[1:] else tf.zeros((), states[0].dtype)


def _second_order_gradient(op: Any, *seeds: Tensor) -> list[Tensor | None]:
    """The gradient of cuDNN's gradient op, taken from the loop."""
    cell_type = op.get_attr("rnn_mode").decode()
    is_ours = cell_type in ("lstm", "gru") and not op.get_attr("time_major")
    if not is_ours or not tf.sysconfig.get_build_info()["is_cuda_build"]:
        raise LookupError(
            "This RNN kernel has no second-order gradient. "
            "Pass use_cudnn=False to the layer."
        )
    # Where `x, weights, *states` and the first gradients are among its inputs.
    operands, gradients = [0, 3, 1, 2], [8, 9, 10]
    if cell_type == "gru":
        operands, gradients = operands[:-1], gradients[:-1]
    forward = rnn_portable.forward(cell_type, op.inputs[4])
    first_order = rnn_portable.pullback(forward, len(operands))
    positions = operands + gradients
    results = rnn_portable.pullback(first_order, len(positions))(
        *(op.inputs[i] for i in positions), *(seeds[i] for i in operands)
    )
    found = dict(zip(positions, results))
    return [found.get(i) for i in range(len(op.inputs))]


# `KeyError` means that there already is one.
with contextlib.suppress(KeyError):
    tf.RegisterGradient("CudnnRNNBackpropV3")(_second_order_gradient)
