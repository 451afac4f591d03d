"""Stand-ins for `CudnnRNNV3` and its gradient op."""

import types
from contextlib import ExitStack
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry

from keras.src.backend.tensorflow import rnn
from keras.src.backend.tensorflow import rnn_placement
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn

Tensor = Any


def pretend(stack: ExitStack, rocm: bool = False) -> None:
    """Reports a GPU, and leaves the real ops, which cannot run on a CPU."""
    build = {"is_cuda_build": not rocm, "is_rocm_build": rocm}
    patch = mock.patch.object
    stack.enter_context(patch(rnn, "_is_gpu_available", lambda: True))
    stack.enter_context(patch(tf.sysconfig, "get_build_info", lambda: build))


def simulate(stack: ExitStack, kernel: SimulatedCudnn, rocm: bool) -> None:
    pretend(stack, rocm)
    # Grappler then picks the kernel on the CPU, as it would on a GPU.
    swapped = mock.patch.multiple(
        rnn_placement, KERNEL_DEVICE="CPU", LOOP_DEVICE="GPU"
    )
    stack.enter_context(swapped)
    ops = _Ops(kernel)
    stand_ins: dict[str, Any] = {
        "CudnnRNNV3": ops.forward,
        "CudnnRNNBackpropV3": ops.backward,
    }
    stack.enter_context(mock.patch.multiple(tf.raw_ops, **stand_ins))


def observe(stack: ExitStack, log: KernelLog) -> None:
    """Counts the real op where it is called, which in a graph is the trace."""
    real_op = tf.raw_ops.CudnnRNNV3

    def counted(**arguments: Any) -> Any:
        result = real_op(**arguments)
        log.record(arguments["input"].shape[0])
        return result

    stack.enter_context(mock.patch.object(tf.raw_ops, "CudnnRNNV3", counted))
    allow_tf32 = tf.config.experimental.enable_tensor_float_32_execution
    was_allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    stack.callback(allow_tf32, was_allowed)
    allow_tf32(False)


class _Ops:
    """One direction, batch-major. Like the real ops, XLA cannot run them."""

    def __init__(self, kernel: SimulatedCudnn) -> None:
        self.kernel = kernel

    def forward(self, **op: Any) -> list[Tensor]:
        if op["time_major"] or not op["is_training"]:
            raise ValueError("Only batch-major training mode is simulated.")
        op["input_c"] = tf.cast(op["input_c"], op["input"].dtype)
        names = ["input", "input_h", "input_c", "params"]
        host_reserved = tf.zeros([0], "int8")

        @tf.custom_gradient
        def run(*tensors: Tensor) -> Any:
            x, h, c, w = tensors
            shapes = [x.shape[:2] + h.shape[2:], h.shape, h.shape, [None]]
            y, h_n, c_n, reserve = self._call("forward", op, shapes)

            def gradient(dy: Tensor, dh: Tensor, dc: Tensor, _: Tensor) -> Any:
                return self.backward(
                    **op,
                    output=y,
                    output_h=h_n,
                    output_c=c_n,
                    output_backprop=dy,
                    output_h_backprop=dh,
                    output_c_backprop=dc,
                    reserve_space=reserve,
                    host_reserved=host_reserved,
                )

            return [y, h_n, c_n, reserve], gradient

        return [*run(*[op[name] for name in names]), host_reserved]

    def backward(self, **op: Any) -> list[Tensor]:
        # In the order of the real op's inputs.
        names = "input input_h input_c params sequence_lengths output output_h"
        names += " output_c output_backprop output_h_backprop output_c_backprop"
        names += " reserve_space host_reserved"

        @tf.custom_gradient
        def run(*tensors: Tensor) -> Any:
            h = tensors[1]
            shapes = [tensors[0].shape, h.shape, h.shape, tensors[3].shape]
            extra = [tensors[11], *tensors[8:11]]
            if op["rnn_mode"] == "gru":
                extra[-1] = tf.zeros_like(h)
            dx, dh, dc, dw = self._call("backward", op, shapes, *extra)
            if op["rnn_mode"] == "gru":
                dc = tf.zeros_like(tensors[2])

            def gradient(*gradients: Tensor) -> Any:
                attributes = {**op, "rnn_mode": op["rnn_mode"].encode()}
                node = types.SimpleNamespace(
                    inputs=tensors, get_attr=attributes.get
                )
                # Raises `LookupError`, as TensorFlow does, if there is none.
                registered = gradient_registry.lookup("CudnnRNNBackpropV3")
                return registered(node, *gradients)

            return [dx, dh, dc, dw], gradient

        return run(*[tf.convert_to_tensor(op[name]) for name in names.split()])

    def _call(
        self, method: str, op: dict[str, Any], shapes: list[Any], *extra: Tensor
    ) -> list[Tensor]:
        x, h, mode = op["input"], op["input_h"], op["rnn_mode"]
        c = op["input_c"] if mode == "lstm" else h
        if {h.dtype, c.dtype, op["params"].dtype} != {x.dtype}:
            raise TypeError("The op's inputs must share one dtype.")

        def on_host(x: Any, h: Any, c: Any, *rest: Any) -> list[Any]:
            # States are shaped (B, D, H) but stored as (D, B, H).
            h, c = h.reshape(1, *h.shape[::2]), c.reshape(1, *c.shape[::2])
            rest = (*rest[:4], *(d.reshape(h.shape) for d in rest[4:]))
            run = getattr(self.kernel, method)
            first, h, c, last = run(mode, x, h, c, *rest)
            return [first, h.swapaxes(0, 1), c.swapaxes(0, 1), last]

        def wide(tensor: Tensor) -> Tensor:
            return tf.cast(tf.stop_gradient(tensor), "float64")

        arguments = [wide(t) for t in (x, h, c, op["params"])]
        arguments += [op["sequence_lengths"], *map(wide, extra)]
        results = tf.numpy_function(on_host, arguments, ["float64"] * 4)
        return [
            tf.cast(tf.ensure_shape(result, shape), x.dtype)
            for result, shape in zip(results, shapes)
        ]
