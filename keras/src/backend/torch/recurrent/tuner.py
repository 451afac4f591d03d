"""Lets autotuning time a call on torch."""

from collections.abc import Callable
from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.tuner import Run
from keras.src.backend.common.recurrent.tuner import Tuner


class TorchTuner(Tuner):
    def may_tune(self, call: RNNCall) -> bool:
        device = call.inputs.device.type
        return device in ("cpu", "cuda") and not (
            torch.are_deterministic_algorithms_enabled()
            or torch.backends.cudnn.deterministic
            or torch.is_autocast_enabled(device)
        )

    def device(self, call: RNNCall) -> str:
        return str(call.inputs.device)

    def isolated(self, function: Callable[[], Any]) -> Any:
        # This stays on the caller's thread, because another thread would start
        # a second OpenMP pool and distort the timings. The hooks hide the timed
        # calls from an enclosing `torch.utils.checkpoint`.
        hooks = torch.autograd.graph.saved_tensors_hooks(
            torch.detach, lambda x: x
        )
        with torch.inference_mode(False), hooks:
            return function()

    def prepare(
        self, run: Run, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        operands = [t.requires_grad_(training) for t in call.operands()]

        def run_to_end() -> list[Tensor]:
            with torch.set_grad_enabled(training):
                last, outputs, states = run(call)
            results = [outputs if call.spec.return_sequences else last, *states]
            if training:
                seeds = [result.detach() for result in results]
                results += torch.autograd.grad(results, operands, seeds)
            if call.inputs.is_cuda:
                torch.cuda.synchronize(call.inputs.device)
            return results

        return run_to_end
