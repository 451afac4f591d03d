"""Registers the simulated kernel as the CPU target of JAX's cuDNN calls.

JAX emits the same custom calls as for a GPU, and XLA hands over the raw
buffers. So the kernel reads them as row-major, and overwrites the reserve.
"""

import contextlib
import ctypes
import functools
import types
from collections.abc import Callable
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax._src.interpreters.mlir import _platform_specific_lowerings
from jax.experimental import rnn as jax_rnn
from jax.interpreters import mlir
from jaxlib import gpu_rnn

from keras.src.backend.jax import rnn
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import internals
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn
from keras.src.testing.simulated_cudnn import reserve_size

Array = Any
Lowering = Callable[..., Any]
_PRIMITIVES = {"rnn": jax_rnn.rnn_fwd_p, "rnn_bwd": jax_rnn.rnn_bwd_p}
# Compiled code outlives a simulation, so it looks the kernel up when it runs.
_kernels: list[SimulatedCudnn] = []


def pretend(stack: contextlib.ExitStack, rocm: bool = False) -> None:
    """Reports a GPU, and lets the kernel be traced and lowered for it."""
    patch = mock.patch.object
    stack.enter_context(patch(rnn, "_is_gpu_available", lambda: True))
    stack.enter_context(patch(devices, "is_rocm", lambda: rocm))
    platform = "rocm" if rocm else "cuda"
    stack.enter_context(patch(devices, "kernel_platform", lambda: platform))
    # Only the query of the buffers' sizes needs the hardware.
    name = "compute_rnn_workspace_reserve_space_sizes"
    has_plug_in = hasattr(gpu_rnn, name)
    stack.enter_context(patch(gpu_rnn, name, _sizes, create=not has_plug_in))
    if not has_plug_in and internals.has_old_lowering():
        _wrap_lowerings(stack, "cuda", _with_old_plug_in)


def simulate(
    stack: contextlib.ExitStack, kernel: SimulatedCudnn, rocm: bool
) -> None:
    pretend(stack, rocm)
    on_cpu = mock.patch.object(devices, "kernel_platform", lambda: "cpu")
    stack.enter_context(on_cpu)
    _wrap_lowerings(stack, "cpu", _with_callback(lambda *_: None))
    stack.enter_context(jax.default_device(jax.devices("cpu")[0]))
    _kernels.append(kernel)
    stack.callback(_kernels.pop)


def observe(stack: contextlib.ExitStack, log: KernelLog) -> None:
    """Counts the real kernel each time that it runs."""

    def count(is_forward: bool, lengths: Array) -> None:
        if is_forward:
            log.record(len(lengths))
        else:
            log.backward += 1

    jax.clear_caches()
    stack.callback(jax.clear_caches)
    _wrap_lowerings(stack, "cuda", _with_callback(count))
    stack.enter_context(jax.default_matmul_precision("highest"))


@contextlib.contextmanager
def column_major_layouts() -> Iterator[None]:
    """Lays out the buffers as XLA may for a GPU, unless a call says how."""

    def wrap(lowering: Lowering) -> Lowering:
        def lower(*arguments: Any, **parameters: Any) -> Any:
            results = lowering(*arguments, **parameters)
            call = results[0].owner
            if "operand_layouts" in call.attributes:
                return results
            for side in ("operand", "result"):
                ranks = [v.type.rank for v in getattr(call, f"{side}s")]
                layouts = [
                    f"dense<{[*range(n)]}> : tensor<{n}xindex>" for n in ranks
                ]
                attribute = mlir.ir.Attribute.parse(f"[{', '.join(layouts)}]")
                call.attributes[f"{side}_layouts"] = attribute
            return results

        return lower

    jax.clear_caches()
    with contextlib.ExitStack() as stack:
        stack.callback(jax.clear_caches)
        _wrap_lowerings(stack, "cpu", wrap)
        yield


def _wrap_lowerings(
    stack: contextlib.ExitStack,
    platform: str,
    wrap: Callable[[Lowering], Lowering],
) -> None:
    for name, primitive in _PRIMITIVES.items():
        if internals.has_old_lowering():
            # Keras calls these lowerings through their module.
            attribute = f"cudnn_{name}_lowering"
            old = getattr(gpu_rnn, attribute)
            new = wrap(old)
            stack.enter_context(mock.patch.object(gpu_rnn, attribute, new))
        else:
            rules = _platform_specific_lowerings
            old = rules[platform].get(primitive, rules["cuda"][primitive]).rule
            new = wrap(old)
        mlir.register_lowering(primitive, new, platform)
        stack.callback(mlir.register_lowering, primitive, old, platform)


def _with_old_plug_in(lowering: Any) -> Lowering:
    """Before JAX 0.12.1, the CUDA plug-in also wrote the call's descriptor."""
    if not isinstance(lowering, functools.partial):
        return lowering
    plug_in = types.SimpleNamespace(build_rnn_descriptor=lambda *_: b"")
    return functools.partial(lowering.func, plug_in, *lowering.args[1:])


def _with_callback(notify: Callable[..., None]) -> Callable[..., Lowering]:
    """Passes the lengths through the host. A CPU then runs synchronously."""

    def lower(lowering: Lowering, context: Any, *values: Any, **p: Any) -> Any:
        def relay(lengths: Array, *_: Array) -> Array:
            notify(len(values) == 5, lengths)
            return lengths

        def call_back(lengths: Array, *others: Array) -> list[Array]:
            # With only the lengths, XLA would merge two kernels' callbacks.
            samples = [operand.ravel()[:1] for operand in others]
            return [jax.pure_callback(relay, lengths, lengths, *samples)]

        platforms = context.module_context.platforms
        if "cuda" in platforms and jax.default_backend() != "gpu":
            return lowering(context, *values, **p)
        avals = [context.avals_in[-1], *context.avals_in[:3]]
        inner = context.replace(avals_in=avals, avals_out=avals[:1])
        lengths = mlir.lower_fun(call_back, multiple_results=True)(
            inner, values[-1], *values[:3]
        )
        return lowering(context, *values[:-1], *lengths, **p)

    return lambda lowering: lambda *a, **p: lower(lowering, *a, **p)


def _sizes(*arguments: Any) -> tuple[int, int]:
    if any(jax.export.is_symbolic_dim(size) for size in arguments[:5]):
        raise TypeError("The size query takes concrete sizes.")
    _, units, _, batch, steps, _, is_bidirectional, _ = arguments
    return 1, reserve_size(steps, (1 + is_bidirectional, batch, units))


def _forward(operands: list[Array], results: list[Array]) -> None:
    # Before JAX 0.12.1, a workspace comes before the reserve.
    y, h, c, *_, reserve = results
    values = _kernels[-1].forward("lstm", *operands)
    for buffer, value in zip((y, h, c, reserve), values):
        buffer[...] = value.reshape(buffer.shape)


def _backward(operands: list[Array], results: list[Array]) -> None:
    dy, dh, dc, x, h, c, w, _y, reserve, dw, lengths = operands
    arrays = (x, h, c, w, lengths, reserve, dy, dh, dc)
    values = _kernels[-1].backward("lstm", *arrays)
    for buffer, value in zip(results[:3], values):
        buffer[...] = value
    dw += values[3]


def _words(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


def _buffers(count: int, address: int) -> Iterator[Array]:
    for buffer in _words(address, count):
        _, _, code, data, rank, dims = _words(buffer, 6)
        dtype = {4: "int32", 11: "float32"}.get(code & 0xFFFFFFFF)
        if dtype is None:
            raise ValueError("The kernel reads every float as float32.")
        shape = tuple(_words(dims, rank))
        memory = (ctypes.c_int32 * int(np.prod(shape))).from_address(data)
        yield np.frombuffer(memory, dtype).reshape(shape)


def _handle(kernel: Callable[..., None], address: int) -> int | None:
    """Reads an `XLA_FFI_CallFrame` of xla/ffi/api/c_api.h as 64-bit words."""
    frame = _words(address, 15)
    if frame[1]:
        # XLA asks for the handler's API version, and is told its own.
        metadata = _words(_words(frame[1], 4)[3], 5)
        # An older XLA does not pass its own, which is 0.1.
        version = _words(frame[2], 5)[2:] if frame[2] else [24, 0, 1 << 32]
        metadata[1:5] = [*version, 0]
        return None
    try:
        if not _kernels:
            raise ValueError("No GPU is being simulated.")
        operands = list(_buffers(frame[7], frame[9]))
        kernel(operands, list(_buffers(frame[12], frame[14])))
    except ValueError as error:
        message = ctypes.create_string_buffer(str(error).encode())
        arguments = (ctypes.c_int64 * 4)(32, 0, ctypes.addressof(message), 3)
        return _Function(_words(frame[2], 7)[6])(arguments)
    return None


_Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_VERSION = "" if internals.has_old_lowering() else "_v2"
_HANDLERS = {
    f"cudnn_{name}_ffi{_VERSION}": _Function(functools.partial(_handle, kernel))
    for name, kernel in (("rnn", _forward), ("rnn_bwd", _backward))
}
# JAX 0.4 can pretend, but not simulate.
if hasattr(jax, "ffi"):
    for _name, _handler in _HANDLERS.items():
        jax.ffi.register_ffi_target(_name, jax.ffi.pycapsule(_handler))
