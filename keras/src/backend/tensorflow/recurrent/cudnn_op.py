"""`CudnnRNNV3`, its weight layout, and a loop that computes the same."""

from typing import Any

import tensorflow as tf

from keras.src.backend.common.cudnn_rules import activation_name
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import pullback
from keras.src.backend.tensorflow.recurrent.loop import run_loop
from keras.src.backend.tensorflow.recurrent.loop import run_loop_with_inputs


class CudnnOp(Passes):
    """Right-padded rows: `x, flat weights, *states` give `y, *states`.

    The states are shaped `(batch, 1, units)`. The key holds the rows' lengths,
    or is `None` if no row is padded.
    """

    overwrites_saved = True

    def __init__(self, call: RNNCall) -> None:
        self.settings: RNNCall = call.settings()
        self.features = call.kernel.shape[0]
        self.units = call.recurrent_kernel.shape[0]
        # The op would cast `bfloat16` too, but then lose its reserve.
        self.dtype = (
            "float32" if call.spec.dtype == "bfloat16" else call.spec.dtype
        )
        # The op saves a reserve, and a byte in host memory that its CUDA kernel
        # never reads. Passing that through the GPU would make the host wait.
        is_cuda = tf.sysconfig.get_build_info()["is_cuda_build"]
        self.saved_dtypes = (self.dtype,) if is_cuda else (self.dtype, "int8")
        self.mode: str = call.spec.cell_type
        if call.spec.cell_type == "simple":
            is_relu = activation_name(call.spec.activation) == "relu"
            self.mode = "rnn_relu" if is_relu else "rnn_tanh"

    def pack(self, call: RNNCall) -> Tensor:
        # The op has two biases, and only a GRU needs the second.
        biases = [call.bias, tf.zeros_like(call.bias)]
        parts = [tf.transpose(call.kernel), tf.transpose(call.recurrent_kernel)]
        parts += tf.unstack(call.bias) if self.mode == "gru" else biases
        return tf.concat([self._swap_gates(part) for part in parts], 0)

    def _swap_gates(self, weights: Tensor) -> Tensor:
        """Flattens, and turns Keras's gate order to the op's, or back."""
        build, flat = tf.sysconfig.get_build_info(), tf.reshape(weights, [-1])
        if self.mode == "gru" and build["is_cuda_build"]:
            order = [1, 0, 2]
        elif self.mode == "lstm" and build["is_rocm_build"]:
            order = [0, 1, 3, 2]
        else:
            return flat
        gates = tf.split(flat, len(order))
        return tf.concat([gates[i] for i in order], 0)

    def forward(self, lengths: Tensor, operands: Tensors) -> Tensors:
        arguments = self._arguments(lengths, *operands)
        y, h, c, *rest = tf.raw_ops.CudnnRNNV3(is_training=True, **arguments)
        saved = rest[: len(self.saved_dtypes)]
        return [y, *[h, c][: len(operands) - 2], *saved]

    def backward(
        self,
        lengths: Tensor,
        operands: Tensors,
        seeds: Tensors,
        outputs: Tensors,
    ) -> Tensors:
        (dy, *d_states), (y, *states) = seeds, outputs[: len(seeds)]
        reserve, *on_host = outputs[len(seeds) :]
        dx, dh, dc, dw = tf.raw_ops.CudnnRNNBackpropV3(
            **self._arguments(lengths, *operands),
            output=y,
            output_h=states[0],
            output_c=_carry(states),
            output_backprop=dy,
            output_h_backprop=d_states[0],
            output_c_backprop=_carry(d_states),
            reserve_space=reserve,
            host_reserved=on_host[0] if on_host else _byte_on_host(),
        )
        return [dx, dw, dh, dc][: len(operands)]

    def repeatable_backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        operands, seeds, outputs = map(list, tensors)
        outputs[len(seeds)] = tf.raw_ops.DeepCopy(x=outputs[len(seeds)])
        return self.backward(key, operands, seeds, outputs)

    def _arguments(
        self, lengths: Tensor, x: Tensor, weights: Tensor, *states: Tensor
    ) -> dict[str, Any]:
        return {
            "input": x,
            "input_h": states[0],
            "input_c": _carry(states),
            "params": weights,
            "sequence_lengths": _as_int32(lengths, x),
            "rnn_mode": self.mode,
            "time_major": False,
        }

    def loop(self, lengths: Tensor, operands: Tensors) -> Tensors:
        _, y, final = run_loop(self._as_call(lengths, operands))
        return [y, *(state[:, None] for state in final)]

    def loop_backward(
        self, lengths: Tensor, operands: Tensors, seeds: Tensors
    ) -> Tensors:
        def loop(operands: Tensors) -> Tensors:
            x, y, final = run_loop_with_inputs(self._as_call(lengths, operands))
            return [x, y, *(state[:, None] for state in final)]

        return pullback(loop, operands, [tf.zeros_like(operands[0]), *seeds])

    def _as_call(self, lengths: Tensor, operands: Tensors) -> RNNCall:
        x, weights, *states = operands
        rows = [self.features, self.units, 1, 1]
        width = weights.shape[0] // sum(rows)
        kernel, recurrent_kernel, *biases = (
            tf.transpose(tf.reshape(self._swap_gates(part), (width, -1)))
            for part in tf.split(weights, [width * n for n in rows])
        )
        bias = tf.concat(biases, 0) if self.mode == "gru" else biases[0][0]
        mask = tf.sequence_mask(_as_int32(lengths, x), tf.shape(x)[1])
        operands = [x, kernel, recurrent_kernel, bias]
        operands += [state[:, 0] for state in states]
        return self.settings.with_operands(mask, operands).with_spec(
            return_sequences=True, zero_output_for_mask=True
        )


def _as_int32(lengths: Tensor | None, x: Tensor) -> Tensor:
    if lengths is None:
        shape = tf.shape(x)
        return tf.fill(shape[:1], shape[1])
    return tf.cast(lengths, "int32")


def _byte_on_host() -> Tensor:
    if tf.executing_eagerly():
        with tf.device("CPU"):
            return tf.constant(0, "int8")
    # A graph that runs on one device ignores a device scope.
    attrs = {
        "value": tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(0, "int8")),
        "dtype": tf.compat.v1.AttrValue(type=tf.int8.as_datatype_enum),
    }
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op("HostConst", [], attrs=attrs).outputs[0]


def _carry(states: Tensors) -> Tensor:
    return states[1] if states[1:] else tf.zeros((), states[0].dtype)
