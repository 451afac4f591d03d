"""CPU lowerings for the two primitives of `jax.experimental.rnn`."""

from contextlib import ExitStack
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import rnn as jax_rnn
from jax.interpreters import mlir

from keras.src.backend.jax import cudnn_kernel
from keras.src.backend.jax import rnn
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn

Array = Any
# Compiled code outlives a simulation, so it looks the kernel up when it runs.
_kernels: list[SimulatedCudnn] = []


def pretend(stack: ExitStack, rocm: bool = False) -> None:
    """Reports a GPU, and lets the primitives be traced and lowered for it."""
    patch = mock.patch.object
    stack.enter_context(patch(rnn, "_is_gpu_available", lambda: True))
    stack.enter_context(patch(cudnn_kernel, "is_rocm", lambda: rocm))
    name = "compute_rnn_workspace_reserve_space_sizes"
    stack.enter_context(patch(jax_rnn.gpu_rnn, name, _sizes, create=True))


def simulate(stack: ExitStack, kernel: SimulatedCudnn, rocm: bool) -> None:
    pretend(stack, rocm)
    for primitive, function in (
        (jax_rnn.rnn_fwd_p, _forward),
        (jax_rnn.rnn_bwd_p, _backward),
    ):
        lowering = mlir.lower_fun(function, multiple_results=True)
        mlir.register_lowering(primitive, lowering, platform="cpu")
    stack.enter_context(jax.default_device(jax.devices("cpu")[0]))
    _kernels.append(kernel)
    stack.callback(_kernels.pop)
    stack.callback(jax.effects_barrier)


def observe(stack: ExitStack, log: KernelLog) -> None:
    """Counts the real primitive where it is bound."""
    bind = jax_rnn.rnn_fwd_p.bind

    def counted(x: Array, *arguments: Any, **parameters: Any) -> Any:
        result = bind(x, *arguments, **parameters)
        log.record(x.shape[0])
        return result

    jax.clear_caches()
    stack.enter_context(mock.patch.object(jax_rnn.rnn_fwd_p, "bind", counted))
    stack.enter_context(jax.default_matmul_precision("highest"))


def _sizes(*arguments: Any) -> tuple[int, int]:
    if any(jax.export.is_symbolic_dim(size) for size in arguments[:5]):
        raise TypeError("The size query takes concrete sizes.")
    return 1, 1


def _forward(
    x: Array, h: Array, c: Array, w: Array, lengths: Array, **_: Any
) -> list[Array]:
    y_shape = (*x.shape[:2], h.shape[0] * h.shape[2])
    shapes = [y_shape, h.shape, c.shape, (1,)]
    return _on_host("forward", shapes, x, h, c, w, lengths)


def _backward(*arrays: Array, **_: Any) -> list[Array]:
    dy, dh, dc, x, h, c, w, _y, reserve, lengths = arrays
    shapes = [x.shape, h.shape, c.shape, w.shape]
    return _on_host(
        "backward", shapes, x, h, c, w, lengths, reserve, dy, dh, dc
    )


def _on_host(method: str, shapes: list[Any], *arrays: Array) -> list[Array]:
    for array in arrays[:4]:
        if array.dtype != "float32":
            raise ValueError(f"The kernel is float32 only, not {array.dtype}.")

    def run(*values: Array) -> list[Array]:
        results = getattr(_kernels[-1], method)("lstm", *values)
        return [np.asarray(result, "float32") for result in results]

    results = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    return jax.pure_callback(run, results, *arrays)
