"""A CPU loop over only the valid steps, with a hand-written backward pass."""

from typing import Any

import torch

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.torch.recurrent import second_order
from keras.src.backend.torch.recurrent import tight_cells
from keras.src.backend.torch.recurrent.loop import activation_name
from keras.src.backend.torch.recurrent.packing import Packing
from keras.src.backend.torch.recurrent.pieces import InPieces
from keras.src.backend.torch.recurrent.pieces import needs_gradients
from keras.src.backend.torch.recurrent.pieces import piece_elements
from keras.src.backend.torch.recurrent.tight_ops import ACTIVATIONS
from keras.src.backend.torch.recurrent.tight_ops import Product

# With fewer, laying the steps out takes longer than it saves.
_MIN_STEPS = 8
_NOT_PLAIN = cudnn.input_blocker(
    "device", "The call is not an eager one on plain CPU tensors.", ""
)
_NO_SLOPE = Blocker(
    "config", "activation", f"Only {', '.join(ACTIVATIONS)} are built in.", ""
)


class TightLoop(InPieces):
    name, description = "tight_loop", "a tight loop that skips padding"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        blockers = cudnn.dtype_blockers(spec.dtype, ("float32", "float64"))
        blockers += limits.empty_blockers(spec)
        if spec.context.device != "cpu" or spec.context.valid_share is None:
            blockers.append(_NOT_PLAIN)
        for function in (spec.activation, spec.recurrent_activation):
            if function and activation_name(function) not in ACTIVATIONS:
                blockers.append(_NO_SLOPE)
        return blockers

    def is_worthwhile(self, spec: Spec) -> bool:
        return spec.steps is None or spec.steps >= _MIN_STEPS

    def piece_steps(self, call: RNNCall) -> int:
        if call.mask is not None:
            slots = int(call.mask.count_nonzero())
            if slots * len(call.recurrent_kernel) <= piece_elements(call):
                return call.inputs.shape[1]
        return super().piece_steps(call)

    def run_whole(self, call: RNNCall) -> RNNResult:
        packing = Packing(call)
        masks = [
            packing.sort(torch.stack(each), 1) if each else None
            for each in (call.input_dropout, call.recurrent_dropout)
        ]
        states = [packing.sort(state) for state in call.states]
        operands = (packing.pack(call), *call.operands()[1:4], *states)
        steps = _Steps(call.settings(), packing, *masks)
        if needs_gradients(call):
            histories = _Differentiated.apply(steps, *operands)
        else:
            histories = steps.forward(*operands)[1:]
        result = packing.unpack(call, list(histories))
        return second_order.attach([call], [result])[0]


class _Steps:
    def __init__(
        self,
        call: RNNCall,
        packing: Packing,
        of_input: Tensor,
        of_state: Tensor,
    ) -> None:
        self.call, self.packing, self.of_state = call, packing, of_state
        self.of_input = of_input

    def parts(self, kernel: Tensor, weight: Tensor) -> tuple[Product, Any]:
        gru = (
            tight_cells.Gru
            if self.call.reset_after
            else tight_cells.GruResetBefore
        )
        cells = {
            "lstm": tight_cells.Lstm,
            "gru": gru,
            "simple": tight_cells.Simple,
        }
        cell = cells[self.call.cell_type]
        masks = self.of_input
        if masks is not None:
            masks = masks.index_select(1, self.packing.slot_rows())
        return Product(kernel, masks), cell(
            self.call, self.packing, weight, self.of_state
        )

    def forward(self, *operands: Tensor) -> list[Tensor]:
        """The gates, and the history of each state."""
        with _untracked():
            x, kernel, weight, bias, *states = operands
            (project, cell), width = self.parts(kernel, weight), kernel.shape[1]
            biases = [bias, None] if bias is None or bias.ndim == 1 else bias
            gates = x.new_empty((len(x), width + cell.spare * len(weight)))
            projected = gates[:, :width]
            projected[:] = 0 if bias is None else biases[0]
            project.add(projected, x)
            histories = []
            for state in states:
                history = x.new_empty((len(state) + len(x) + 1, len(weight)))
                history[: len(state)], history[-1] = state, 0
                histories.append(history)
            cell.forward(gates, biases[1], *histories)
        return [gates, *histories]


def _untracked() -> Any:
    """Spares each op autograd's bookkeeping, which is a third of its time."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: _Steps, *operands: Tensor) -> Any:
        gates, *histories = steps.forward(*operands)
        ctx.steps = steps
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands[:3], gates, *histories)
        return tuple(histories)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        if all(seed is None for seed in seeds):
            return (None,) * len(ctx.needs_input_grad)
        x, kernel, weight, gates, *histories = ctx.saved_tensors
        _, needs_x, needs_kernel, _, needs_bias, *_ = ctx.needs_input_grad
        dx = d_kernel = d_bias = None
        with _untracked(), torch.autocast("cpu", enabled=False):
            project, cell = ctx.steps.parts(kernel, weight)
            totals = [
                torch.zeros_like(history) if seed is None else seed.clone()
                for seed, history in zip(seeds, histories)
            ]
            d, d_weight, d_second = cell.backward(gates, *histories, *totals)
            if needs_x:
                dx = project.pull(x.new_zeros(x.shape), d)
            if needs_kernel:
                d_kernel = project.weight_gradient(
                    x, d, lambda: torch.arange(len(x))
                )
            if needs_bias:
                d_bias = d.sum(0)
            if needs_bias and d_second is not None:
                d_bias = torch.stack([d_bias, d_second])
            d_states = [total[: cell.packing.batch].clone() for total in totals]
        return None, dx, d_kernel, d_weight, d_bias, *d_states
