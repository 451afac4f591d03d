from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils import rnn as packing

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.common.rnn_tuner import Implementation
from keras.src.backend.common.rnn_tuner import Tuner
from keras.src.backend.torch import rnn
from keras.src.backend.torch import rnn_loop
from keras.src.backend.torch import rnn_op
from keras.src.backend.torch.cudnn_kernel import TorchCudnnKernel


class PackedKernel(TorchCudnnKernel):
    """Skips the padding, at the price of reading the lengths on the host."""

    def run_padded(self, call: RNNCall, lengths: Any) -> RNNResult:
        packed = packing.pack_padded_sequence(
            call.inputs, lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        # Biases, one layer, no dropout, training mode, one direction.
        flags = (True, 1, 0.0, torch.is_grad_enabled(), False)
        is_lstm = call.cell_type == "lstm"

        def op(data: Tensor, *rest: Tensor) -> Any:
            states, weights = rest[:2] if is_lstm else rest[0], rest[-4:]
            function = getattr(torch._VF, call.cell_type)
            return function(data, packed.batch_sizes, states, weights, *flags)

        prepare = rnn.prepare_lstm_params if is_lstm else rnn.prepare_gru_params
        weights = (call.kernel, call.recurrent_kernel, call.bias)
        initial = [state[None, packed.sorted_indices] for state in call.states]
        data, *final = rnn_op.run(
            op, [packed.data, *initial], prepare(*weights, lengths.device)
        )
        outputs, _ = packing.pad_packed_sequence(
            packed._replace(data=data), batch_first=True
        )
        final = [state[0, packed.unsorted_indices] for state in final]
        return final[0], outputs, final


class TorchTuner(Tuner):
    def kernels(self, masked: bool) -> dict[str, Implementation]:
        packed = {"packed": PackedKernel(rnn).run} if masked else {}
        return {"dense": rnn.cudnn_kernel.run, **packed}

    def loops(self) -> dict[str, Implementation]:
        return {"loop": rnn_loop.run_loop}

    def may_tune(self, call: RNNCall) -> bool:
        device = call.inputs.device.type
        return device in ("cpu", "cuda") and not (
            torch.are_deterministic_algorithms_enabled()
            or torch.backends.cudnn.deterministic
            or torch.is_autocast_enabled(device)
        )

    def device(self, inputs: Tensor) -> str:
        return str(inputs.device)

    def isolated(self, function: Callable[[], Any]) -> Any:
        # A second thread would get a second OpenMP pool, and wrong timings.
        # The hooks keep these tensors from those of `torch.utils.checkpoint`.
        hooks = torch.autograd.graph.saved_tensors_hooks(
            torch.detach, lambda x: x
        )
        with torch.inference_mode(False), hooks:
            return function()

    def prepare(
        self, implementation: Implementation, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        operands = [t.requires_grad_(training) for t in call.operands()]

        def run() -> list[Tensor]:
            with torch.set_grad_enabled(training):
                last, outputs, states = implementation(call)
            results = [outputs if call.return_sequences else last, *states]
            if training:
                seeds = [result.detach() for result in results]
                results += torch.autograd.grad(results, operands, seeds)
            if call.inputs.is_cuda:
                torch.cuda.synchronize(call.inputs.device)
            return results

        return run


tuner = TorchTuner()
