"""The torch backend's implementations, and what it knows of a call."""

from typing import Any

import torch
from torch.nn.modules import module

from keras.src import backend
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.recurrent.outcome import RuntimeRecord
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.torch.ops import core
from keras.src.backend.torch.recurrent.cpu import CpuKernel
from keras.src.backend.torch.recurrent.cudnn import Cudnn
from keras.src.backend.torch.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.torch.recurrent.loop import Loop
from keras.src.backend.torch.recurrent.packed import PackedCpuKernel
from keras.src.backend.torch.recurrent.packed import PackedCudnn
from keras.src.backend.torch.recurrent.packed import PackedOtherGpuKernel
from keras.src.backend.torch.recurrent.staged import StagedKernel
from keras.src.backend.torch.recurrent.tight_loop import TightLoop
from keras.src.backend.torch.recurrent.tuner import TorchTuner

_PLAIN = (torch.Tensor, torch.nn.Parameter)

# If traced, the warning would break the graph and its flag recompile it. The
# record is `self`, because torch 2.11 takes no object as another argument.
torch.compiler.assume_constant_result(RuntimeRecord.warn_once)


def _is_transformed() -> bool:
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or core._get_dtensor_promotion_mode() is not None
    )


# If traced, it would be true under any `torch.compile` in torch 2.11.
@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    return getattr(torch.compiler, "is_exporting", bool)()


def _is_counting_flops() -> bool:
    """torch's counter takes its RNN ops for free."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return any(type(m).__module__ == "torch.utils.flop_counter" for m in modes)


class TorchTable(Table):
    implementations = (
        Cudnn(),
        OtherGpuKernel(),
        StagedKernel(),
        CpuKernel(),
        TightLoop(),
        Loop(),
        PackedCudnn(),
        PackedOtherGpuKernel(),
        PackedCpuKernel(),
    )
    tuner = TorchTuner()

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        rnn: Any = backend.rnn
        has_gpu = rnn._is_cuda_cudnn_available()
        if inputs is None:
            device = "gpu" if has_gpu else core.DEFAULT_DEVICE
            return Context(device, has_gpu, valid_share=1.0)
        device = "gpu" if rnn._is_on_gpu(inputs) else inputs.device.type
        export = get_export_format()
        if torch.jit.is_tracing():
            return Context(device, has_gpu, True, export=export or "trace")
        if torch.compiler.is_compiling():
            if _is_exporting():
                export = export or "torch"
            return Context(device, has_gpu, True, export=export)

        transformed = _is_transformed()
        has_modes = torch._C._len_torch_dispatch_stack() > 0
        intercepted = (
            type(inputs) not in _PLAIN
            or torch.is_autocast_enabled("cpu")
            or (has_modes and _is_counting_flops())
        )
        share = None
        if device == "cpu" and not (transformed or intercepted or has_modes):
            share = 1.0 if mask is None else _share(mask)
        return Context(
            device,
            has_gpu,
            transformed=transformed,
            export=export,
            intercepted=intercepted,
            may_need_gradients=torch.is_grad_enabled(),
            valid_share=share,
        )

    def observer_of(self, cell: Any, is_always_called: bool) -> str | None:
        if is_always_called and (
            module._global_forward_hooks
            or module._global_forward_pre_hooks
            or module._global_backward_hooks
            or module._global_backward_pre_hooks
        ):
            return "a global module hook watches"
        return None


def _share(mask: Tensor) -> float | None:
    if type(mask) not in _PLAIN or not mask.is_cpu:
        return None
    return int(mask.count_nonzero()) / max(1, mask.numel())
