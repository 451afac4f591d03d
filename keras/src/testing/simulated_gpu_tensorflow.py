"""Stand-ins for `CudnnRNNV3` and its gradient op."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

from keras.src.backend.tensorflow import rnn
from keras.src.backend.tensorflow.recurrent import placement
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn

Tensor = Any
_OPERANDS = ("input", "input_h", "input_c", "params")
_RESULTS = ("output", "output_h", "output_c")
_SEEDS = tuple(f"{name}_backprop" for name in _RESULTS)


def pretend(stack: ExitStack, rocm: bool = False) -> None:
    """Reports a GPU, and leaves the real ops, which cannot run on a CPU."""
    build = {"is_cuda_build": not rocm, "is_rocm_build": rocm}
    patch = mock.patch.object
    stack.enter_context(patch(rnn, "_is_gpu_available", lambda: True))
    stack.enter_context(patch(tf.sysconfig, "get_build_info", lambda: build))


def simulate(stack: ExitStack, kernel: SimulatedCudnn, rocm: bool) -> None:
    _list_a_gpu(stack)
    pretend(stack, rocm)
    _keep_callbacks(stack)
    # A graph then picks the kernel on the CPU, as it would on a GPU.
    stack.enter_context(mock.patch.object(placement, "KERNEL_DEVICE", "CPU"))
    _replace(stack, "CudnnRNNV3", partial(_forward, kernel))
    _replace(stack, "CudnnRNNBackpropV3", partial(_backward, kernel))


def observe(stack: ExitStack, log: KernelLog) -> None:
    """Counts each execution of the real ops. Tracing one counts nothing."""

    def forward(shape: Any) -> None:
        log.record(int(shape[0]))
        log.feature_counts.append(int(shape[2]))

    def backward(shape: Any) -> None:
        log.backward += 1

    _keep_callbacks(stack)
    for name, count in (
        ("CudnnRNNV3", forward),
        ("CudnnRNNBackpropV3", backward),
    ):
        _replace(
            stack, name, partial(_counted, getattr(tf.raw_ops, name), count)
        )
    allow_tf32 = tf.config.experimental.enable_tensor_float_32_execution
    was_allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    stack.callback(allow_tf32, was_allowed)
    allow_tf32(False)


def _keep_callbacks(stack: ExitStack) -> None:
    """A callback dies with its graph, though a SavedModel still names it."""
    registry = script_ops._py_funcs
    # The mock holds every argument that it gets.
    spy = mock.patch.object(registry, "insert", wraps=registry.insert)
    stack.enter_context(spy)


def _list_a_gpu(stack: ExitStack) -> None:
    """Keras turns XLA on by default if it finds a GPU among all devices."""
    real = tf.config.list_physical_devices

    def devices(device_type: str | None = None) -> list[Any]:
        gpus = [] if device_type else [tf.config.PhysicalDevice("gpu", "GPU")]
        return real(device_type) + gpus

    patch = mock.patch.object(tf.config, "list_physical_devices", devices)
    stack.enter_context(patch)


def _replace(stack: ExitStack, name: str, op: Callable[..., Any]) -> None:
    stack.enter_context(mock.patch.object(tf.raw_ops, name, op))


def _counted(real: Any, count: Callable[[Any], None], **op: Any) -> Any:
    results = real(**op)
    with tf.control_dependencies([results[0]]):
        # Unlike `tf.numpy_function`, this can run in a branch on a GPU.
        counted = tf.py_function(count, [tf.shape(op["input"], "int64")], [])
    return _after(counted, results)


def _after(event: Any, tensors: Any) -> list[Tensor]:
    with tf.control_dependencies([event]):
        return [tf.identity(tensor) for tensor in tensors]


def _forward(kernel: SimulatedCudnn, **op: Any) -> list[Tensor]:
    op["input_c"] = tf.convert_to_tensor(op["input_c"], op["input"].dtype)
    is_training, host_reserved = op.pop("is_training"), tf.zeros([0], "int8")

    @tf.custom_gradient
    def run(*operands: Tensor) -> Any:
        x, h = operands[:2]
        shapes = [x.shape[:2] + h.shape[2:], h.shape, h.shape, [None]]
        method = partial(kernel.forward, training=is_training)
        *results, reserve = _on_host(method, op, [], shapes)

        def gradient(*seeds: Tensor) -> Any:
            tensors = dict(zip(_RESULTS + _SEEDS, [*results, *seeds]))
            reserves = dict(reserve_space=reserve, host_reserved=host_reserved)
            return _backward(kernel, **op, **tensors, **reserves)

        return [*results, reserve], gradient

    return [*run(*[op[name] for name in _OPERANDS]), host_reserved]


def _backward(kernel: SimulatedCudnn, **op: Any) -> list[Tensor]:
    reserve, is_lstm = op["reserve_space"], op["rnn_mode"] == "lstm"
    if reserve.dtype == tf.bfloat16:
        # TensorFlow's wrapper for this dtype passes uninitialized memory.
        reserve = reserve * np.nan

    @tf.custom_gradient
    def run(*tensors: Tensor) -> Any:
        x, h, c, w, dy, dh, dc = tensors
        seeds = [dy, dh, dc if is_lstm else dh]
        shapes = [x.shape, h.shape, h.shape, w.shape]
        dx, dh, dc, dw = _on_host(
            kernel.backward, op, [reserve, *seeds], shapes
        )
        with tf.control_dependencies([dx]):
            spoiled = _overwrite(tf.stop_gradient(reserve))
        dc = dc if is_lstm else tf.zeros_like(c)
        return _after(spoiled, [dx, dh, dc, dw]), _no_gradient

    return run(*[tf.convert_to_tensor(op[n]) for n in _OPERANDS + _SEEDS])


def _overwrite(tensor: Tensor) -> Tensor:
    """Fills the tensor's own buffer with NaN, for all who hold it."""
    row = tf.reshape(tensor, [1, -1])
    garbage = tf.fill(tf.shape(row), tf.cast(np.nan, row.dtype))
    return tf.raw_ops.InplaceUpdate(x=row, i=[0], v=garbage)


def _no_gradient(*seeds: Tensor) -> None:
    raise LookupError("No gradient defined for op type CudnnRNNBackpropV3.")


def _on_host(
    method: Any, op: dict[str, Any], extra: list[Tensor], shapes: list[Any]
) -> list[Tensor]:
    """Like the real ops, this cannot be compiled by XLA."""
    x, h, c, w = (op[name] for name in _OPERANDS)
    if op["time_major"] or op.get("direction") == "bidirectional":
        raise ValueError("Only one batch-major direction is simulated.")
    if not x.dtype.is_floating or {h.dtype, c.dtype, w.dtype} != {x.dtype}:
        raise TypeError("The op's inputs must share one float dtype.")
    lengths = tf.convert_to_tensor(op["sequence_lengths"], "int32")
    operands = [x, h, c if op["rnn_mode"] == "lstm" else h, w, *extra]
    wide = [tf.cast(tf.stop_gradient(t), "float64") for t in operands]
    run = partial(_run_kernel, method, op["rnn_mode"])
    results = tf.numpy_function(run, [lengths, *wide], ["float64"] * 4)
    return [
        tf.cast(tf.ensure_shape(result, shape), x.dtype)
        for result, shape in zip(results, shapes)
    ]


def _run_kernel(method: Any, mode: str, lengths: Any, *arrays: Any) -> Any:
    x, h, c, w, *extra = map(np.array, arrays)
    if h.shape[:-1] != (len(x), 1) or c.shape != h.shape:
        message = f"Invalid input_h shape: {h.shape}, for an input of {x.shape}"
        raise tf.errors.InvalidArgumentError(None, None, message)
    # The states are shaped `(B, D, H)`, and cuDNN reads them as `(D, B, H)`.
    h, c, *seeds = (s.reshape(1, *h.shape[::2]) for s in (h, c, *extra[2:]))
    try:
        first, h, c, last = method(
            mode, x, h, c, w, lengths, *extra[:2], *seeds
        )
    except ValueError as error:
        raise tf.errors.InternalError(None, None, str(error)) from error
    return [first, h.swapaxes(0, 1), c.swapaxes(0, 1), last]
