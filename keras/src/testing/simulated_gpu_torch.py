"""Simulates a GPU: CPU tensors count as CUDA ones, and cuDNN's rules apply.

The numbers come from torch's own CPU kernels.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import torch

from keras.src.backend.torch import rnn
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn

Tensor = Any


def pretend(stack: ExitStack, rocm: bool = False) -> None:
    patch = mock.patch.object
    stack.enter_context(patch(rnn, "_is_cuda_cudnn_available", lambda: True))
    stack.enter_context(patch(rnn, "_is_on_gpu", _is_real))
    stack.enter_context(patch(torch.version, "hip", "6.2" if rocm else None))
    # A CUDA build of torch would ask the driver. This GPU has no bfloat16.
    capability = patch(torch.cuda, "get_device_capability", lambda *_: (7, 0))
    stack.enter_context(capability)


def simulate(stack: ExitStack, kernel: SimulatedCudnn, rocm: bool) -> None:
    pretend(stack, rocm)
    _wrap_ops(stack, _simulated_op, kernel.log)


def observe(stack: ExitStack, log: KernelLog) -> None:
    """Counts the calls in which torch's profiler sees cuDNN's op."""
    _wrap_ops(stack, _profiled_op, log)
    allowed = torch.backends.cudnn.allow_tf32
    stack.callback(setattr, torch.backends.cudnn, "allow_tf32", allowed)
    torch.backends.cudnn.allow_tf32 = False


def _is_real(tensor: Tensor) -> bool:
    return not tensor.is_meta


def _wrap_ops(stack: ExitStack, wrapper: Any, log: KernelLog) -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        # A simulation must not supply an op that this torch lacks.
        if not callable(getattr(torch._VF, name, None)):
            continue
        stand_in = partial(wrapper, getattr(torch, name), log)
        stack.enter_context(mock.patch.object(torch._VF, name, stand_in))


def _profiled_op(op: Any, log: KernelLog, x: Tensor, *rest: Any) -> Any:
    with torch.autograd.profiler.profile() as profile:
        result = op(x, *rest)
    if any(e.name == "aten::_cudnn_rnn" for e in profile.function_events):
        states = rest[x.ndim == 2]
        log.record((states if torch.is_tensor(states) else states[0]).shape[1])
        log.feature_counts.append(x.shape[-1])
    return result


def _simulated_op(op: Any, log: KernelLog, x: Tensor, *rest: Any) -> Any:
    if not (
        rnn._is_on_gpu(x)
        and torch.backends.cudnn.enabled
        and x.numel()
        and x.dtype != torch.bfloat16
    ):
        # For such a call, torch skips cuDNN without a warning.
        return op(x, *rest)
    is_packed = x.ndim == 2
    states, params, _, _, _, train, *_ = rest[is_packed:]
    states = [states] if torch.is_tensor(states) else states
    if not all(state.is_contiguous() for state in states):
        raise RuntimeError("rnn: hx is not contiguous")
    # Unlike cuDNN, torch's CPU kernels would broadcast these.
    rows = int(rest[0][0]) if is_packed else x.shape[0 if rest[-1] else 1]
    shape = (len(params) // 4, rows, params[1].shape[1])
    if any(state.shape != shape for state in states):
        raise RuntimeError(f"Expected hidden size {shape}")
    if any(tensor.dtype != x.dtype for tensor in (*states, *params)):
        raise RuntimeError("Input, states and weights must share a dtype.")
    log.record(states[0].shape[1])
    log.feature_counts.append(x.shape[-1])
    log.repacked += not _is_one_buffer(params)
    return _CudnnBackward.apply(log, train, *op(x, *rest))


def _is_one_buffer(params: list[Tensor]) -> bool:
    """Whether one storage holds all matrices and then all biases, in order."""
    address = params[0].untyped_storage().data_ptr()
    for param in sorted(params, key=lambda param: -param.ndim):
        if param.data_ptr() != address or not param.is_contiguous():
            return False
        address += param.nbytes
    return True


class _CudnnBackward(torch.autograd.Function):
    """Changes no value, but refuses the backward passes that cuDNN refuses."""

    @staticmethod
    def forward(ctx: Any, log: KernelLog, train: bool, *outputs: Tensor) -> Any:
        ctx.log, ctx.train = log, train
        ctx.set_materialize_grads(False)
        outputs = tuple(output.clone() for output in outputs)
        # cuDNN's backward pass reads the sequence, so it must not be changed.
        ctx.save_for_backward(outputs[0])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if all(gradient is None for gradient in gradients):
            return None, None, *gradients
        (_sequence,) = ctx.saved_tensors
        if not ctx.train:
            raise RuntimeError("cudnn RNN backward needs training mode")
        if torch.is_grad_enabled():
            raise NotImplementedError("cuDNN has no double backward.")
        ctx.log.backward += 1
        return None, None, *gradients
