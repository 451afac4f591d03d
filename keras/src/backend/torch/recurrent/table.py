"""Lists the torch backend's implementations, and describes a call."""

from typing import Any

import torch

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.ops import core
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent.cpu import CpuKernel
from keras.src.backend.torch.recurrent.cudnn import Cudnn
from keras.src.backend.torch.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.torch.recurrent.loop import Loop
from keras.src.backend.torch.recurrent.staged import StagedKernel
from keras.src.backend.torch.recurrent.tight_loop import TightLoop
from keras.src.backend.torch.recurrent.tuner import TorchTuner

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FLOP_COUNTER = "torch.utils.flop_counter"

# This makes `torch.compile` give a layer's warning while it traces. Otherwise
# the warning would split the graph, and its flag would force a second trace.
torch.compiler.assume_constant_result(RuntimeRecord.warn_once)


class TorchTable(Table):
    implementations = (
        Cudnn(),
        OtherGpuKernel(),
        StagedKernel(),
        CpuKernel(),
        TightLoop(),
        Loop(),
    )
    tuner = TorchTuner()

    def locate(self, spec: Spec, inputs: Tensor, mask: Tensor) -> Spec:
        rnn: Any = backend.rnn
        has_gpu = rnn._is_cuda_cudnn_available()
        if inputs is None:
            device = "gpu" if has_gpu else core.DEFAULT_DEVICE
            return spec._replace(
                device=device, has_gpu=has_gpu, has_values=True
            )
        device = "gpu" if rnn._is_on_gpu(inputs) else inputs.device.type
        export, tracing = get_export_format(), False
        if torch.jit.is_tracing():
            export, tracing = export or "trace", True
        elif torch.compiler.is_compiling():
            export = export or ("torch" if _is_exporting() else None)
            tracing = True
        if tracing or internals.API.blockers:
            return spec._replace(
                device=device, has_gpu=has_gpu, tracing=tracing, export=export
            )

        kinds = list(map(type, internals.dispatch_modes()))
        transformed = (
            internals.is_under_functorch()
            or internals.is_forward_mode()
            or core.KerasDTensorPromotionMode in kinds
        )
        intercepted = (
            type(inputs) not in _PLAIN
            or torch.is_autocast_enabled("cpu")
            # torch's FLOP counter would count nothing for an RNN op.
            or _FLOP_COUNTER in [kind.__module__ for kind in kinds]
        )
        is_plain_mask = mask is None or type(mask) in _PLAIN
        has_values = is_plain_mask and not (transformed or intercepted or kinds)
        return spec._replace(
            device=device,
            has_gpu=has_gpu,
            transformed=transformed,
            export=export,
            intercepted=intercepted,
            may_need_gradients=torch.is_grad_enabled(),
            has_values=has_values,
        )

    def input_blockers(self, spec: Spec) -> list[Blocker]:
        return limits.of_torch(spec)

    def circumstances(self, inputs: Tensor) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return None
        if type(inputs) is not torch.Tensor or internals.API.blockers:
            return None
        return (
            (inputs.device, inputs.dtype, core.get_device()),
            get_export_format(),
            internals.dispatch_modes(),
            internals.is_under_functorch(),
            internals.is_forward_mode(),
            torch.is_autocast_enabled("cpu"),
            torch.is_grad_enabled(),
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
