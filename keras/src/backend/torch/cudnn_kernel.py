from typing import Any

import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.masking_kernel import MaskingKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.torch import rnn_loop
from keras.src.backend.torch import rnn_op
from keras.src.backend.torch.ops import core

# Under these blockers the same op runs oneDNN, MIOpen or a loop in C++.
_OTHER_KERNELS_SERVE = {
    "amd_gpu",
    "device",
    "disabled",
    "dtype",
    "no_cuda",
    "no_gpu",
    "not_nvidia",
}


def _is_transformed() -> bool:
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or core._get_dtensor_promotion_mode() is not None
    )


def _is_counting_flops() -> bool:
    """torch's counter takes the fused op for free."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return any(type(m).__module__ == "torch.utils.flop_counter" for m in modes)


def _hold_carry_after(call: RNNCall, lengths: Tensor) -> RNNCall:
    """Adds a feature that keeps an LSTM's carry once a row has ended.

    It is 1 on the padding, where it shuts the input gate and opens the forget
    gate. Packed input would do the same, but needs the lengths on the host.
    """
    inputs, kernel = call.inputs.transpose(0, 1), call.kernel
    ended = torch.arange(len(inputs), device=inputs.device)[:, None] >= lengths
    inputs = torch.cat([inputs, ended[..., None].to(inputs.dtype)], 2)
    is_half = call.dtype == "float16" or torch.is_autocast_enabled("cuda")
    large = 3e4 if is_half else 1e9
    gates = kernel.new_zeros((4, kernel.shape[1] // 4))
    gates[0], gates[1] = -large, large
    kernel = torch.cat([kernel, gates.view(1, -1)])
    return call._replace(inputs=inputs.transpose(0, 1), kernel=kernel)


def _has_bfloat16_kernel() -> bool:
    return (
        torch.cuda.is_available()
        and (torch.backends.cudnn.version() or 0) >= 91300
        and torch.cuda.get_device_capability()[0] >= 8
    )


class TorchCudnnKernel(MaskingKernel):
    framework = torch
    input_conditions = (
        "is on the GPU",
        "is not traced, compiled or transformed",
    )

    @torch.compiler.assume_constant_result
    def machine_blockers(self) -> list[Blocker]:
        blockers = []
        if self.rnn._is_cuda_cudnn_available():
            if torch.version.hip:
                blockers.append(cudnn.foreign_gpu_blocker("PyTorch", True))
        else:
            if core.DEFAULT_DEVICE in ("mps", "xpu"):
                blockers.append(cudnn.foreign_gpu_blocker("PyTorch", False))
            elif not torch.cuda.is_available():
                blockers.append(cudnn.no_gpu_blocker("PyTorch"))
            if not torch.backends.cudnn.is_available():
                text = f"PyTorch {torch.__version__} was built without cuDNN."
                fix = "Install a CUDA build of torch."
                blockers.append(cudnn.environment_blocker("no_cuda", text, fix))
        if not torch.backends.cudnn.enabled:
            text = "torch.backends.cudnn.enabled is False."
            fix = "Set it to True."
            blockers.append(cudnn.environment_blocker("disabled", text, fix))
        return blockers

    @torch.compiler.assume_constant_result
    def _lacks_bfloat16(self) -> bool:
        # Without a GPU it is not known, so a report must not say no.
        return (
            self.rnn._is_cuda_cudnn_available() and not _has_bfloat16_kernel()
        )

    def layer_blockers(self, cell_type: str, dtype: str) -> list[Blocker]:
        if dtype == "bfloat16" and self._lacks_bfloat16():
            message = "bfloat16 needs cuDNN 9.13 and compute capability 8."
            fix = "Use such a machine, or dtype='mixed_float16'."
            return [cudnn.environment_blocker("dtype", message, fix)]
        supported = ("bfloat16", "float16", "float32", "float64")
        return cudnn.dtype_blockers(dtype, supported)

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        blockers = []
        if not rnn_op.is_on_gpu(inputs) and self.rnn._is_cuda_cudnn_available():
            blockers.append(cudnn.device_blocker(inputs.device))
        # A trace would record the kernel's device transfers, and fail later.
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            message = "torch is tracing, compiling or exporting this call."
            fix = "Call the layer eagerly (jit_compile=False)."
            blockers.append(cudnn.input_blocker("tracing", message, fix))
        elif _is_transformed():
            message = "The call is under torch.func, forward mode or DTensor."
            fix = "Use plain tensors and torch.autograd.grad."
            blockers.append(cudnn.input_blocker("transform", message, fix))
        return blockers

    def is_exporting(self, inputs: Tensor) -> bool:
        return (
            torch.jit.is_tracing()
            or getattr(torch.compiler, "is_exporting", bool)()
            or super().is_exporting(inputs)
        )

    # If traced, the warning would break the graph and its flag recompile it.
    @torch.compiler.assume_constant_result
    def warn_once(self, record: Any, message: str) -> None:
        super().warn_once(record, message)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        if not codes <= _OTHER_KERNELS_SERVE:
            return False
        if rnn_op.is_on_gpu(inputs):
            return True
        # Under autocast, oneDNN fails on a CPU that lacks the dtype.
        return (
            inputs.device.type == "cpu"
            and not torch.is_autocast_enabled("cpu")
            and type(inputs) in (torch.Tensor, torch.nn.Parameter)
            and not _is_counting_flops()
        )

    def run_padded(self, call: RNNCall, lengths: Tensor | None) -> RNNResult:
        call = call._replace(states=[s.contiguous() for s in call.states])
        if lengths is None:
            last, outputs, states = call.run(self.rnn, use_kernel=True)
            if call.cell_type == "lstm" and last.requires_grad and last.is_cpu:
                # oneDNN keeps its output, which a caller may change in place.
                last, outputs = last.clone(), outputs.clone()
            return last, outputs, states
        if call.cell_type == "lstm":
            call = _hold_carry_after(call, lengths)
        _, outputs, states = call.run(self.rnn, use_kernel=True)
        rows = torch.arange(len(lengths), device=lengths.device)
        last = outputs[rows, lengths - 1]
        return last, outputs, [last, *states[1:]]

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        # Time-major in memory, as the kernels read and write it.
        table = torch.cat([first[None], steps.transpose(0, 1)]).flatten(0, 1)
        rows = torch.arange(len(index), device=index.device)
        flat_index = (index.T * len(index) + rows).flatten()
        picked = table.index_select(0, flat_index)
        return picked.unflatten(0, (-1, len(index))).transpose(0, 1)

    def run_loop(self, call: RNNCall) -> RNNResult | None:
        return rnn_loop.run_loop(call)
