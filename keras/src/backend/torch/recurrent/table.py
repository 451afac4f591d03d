"""Lists the torch backend's implementations, and describes a call."""

import functools
from typing import Any

import torch

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.outcome import RuntimeRecord
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.torch.ops import core
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent.cpu import CpuKernel
from keras.src.backend.torch.recurrent.cudnn import Cudnn
from keras.src.backend.torch.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.torch.recurrent.loop import Loop
from keras.src.backend.torch.recurrent.packed import Packed
from keras.src.backend.torch.recurrent.staged import StagedKernel
from keras.src.backend.torch.recurrent.tight_loop import TightLoop
from keras.src.backend.torch.recurrent.tuner import TorchTuner

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FLOP_COUNTER = "torch.utils.flop_counter"

# Tracing the warning would break a compiled graph, and tracing its flag would
# recompile the graph. Such a function takes no object but `self` in torch 2.11.
torch.compiler.assume_constant_result(RuntimeRecord.warn_once)


class TorchTable(Table):
    implementations = (
        Cudnn(),
        OtherGpuKernel(),
        StagedKernel(),
        CpuKernel(),
        TightLoop(),
        Loop(),
        Packed(Cudnn()),
        Packed(OtherGpuKernel()),
    )
    tuner = TorchTuner()

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        rnn: Any = backend.rnn
        has_gpu = rnn._is_cuda_cudnn_available()
        if inputs is None:
            device = "gpu" if has_gpu else core.DEFAULT_DEVICE
            return Context(device, has_gpu, has_values=True)
        device = "gpu" if rnn._is_on_gpu(inputs) else inputs.device.type
        export = get_export_format()
        if torch.jit.is_tracing():
            return Context(device, has_gpu, True, export=export or "trace")
        if torch.compiler.is_compiling():
            if _is_exporting():
                export = export or "torch"
            return Context(device, has_gpu, True, export=export)
        if internals.API.blockers:
            return Context(device, has_gpu, export=export)

        modes = internals.dispatch_modes()
        transformed = (
            internals.is_under_functorch()
            or internals.is_forward_mode()
            or any(isinstance(m, core.KerasDTensorPromotionMode) for m in modes)
        )
        intercepted = (
            type(inputs) not in _PLAIN
            or torch.is_autocast_enabled("cpu")
            # torch's FLOP counter would count nothing for an RNN op.
            or any(type(m).__module__ == _FLOP_COUNTER for m in modes)
        )
        is_plain_mask = mask is None or type(mask) in _PLAIN
        has_values = is_plain_mask and not (transformed or intercepted or modes)
        return Context(
            device,
            has_gpu,
            transformed=transformed,
            export=export,
            intercepted=intercepted,
            may_need_gradients=torch.is_grad_enabled(),
            has_values=has_values,
            compute_capability=_compute_capability(inputs.device),
        )

    def private_api_blockers(self) -> list[Blocker]:
        return internals.API.blockers

    def observer_of(self, cell: Any, is_always_called: bool) -> str | None:
        if is_always_called:
            for hooks in internals.GLOBAL_HOOKS:
                if hooks:
                    return "a global module hook watches"
        return None


# Unless it is marked constant, torch 2.11 makes this true in any compilation.
@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    # Older releases do not have the function.
    return getattr(torch.compiler, "is_exporting", lambda: False)()


@functools.cache
def _compute_capability(device: torch.device) -> tuple[int, int] | None:
    is_nvidia = device.type == "cuda" and torch.cuda.is_available()
    if not is_nvidia or torch.version.hip:
        return None
    return torch.cuda.get_device_capability(device)
