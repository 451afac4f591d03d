"""A CPU loop over only the valid steps, with a hand-written backward pass."""

from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import chunks
from keras.src.backend.torch.recurrent import cpu
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent import second_order
from keras.src.backend.torch.recurrent import tight_cells
from keras.src.backend.torch.recurrent.loop import activation_name
from keras.src.backend.torch.recurrent.loop import may_copy_inputs
from keras.src.backend.torch.recurrent.packing import Packing
from keras.src.backend.torch.recurrent.tight_ops import ACTIVATIONS
from keras.src.backend.torch.recurrent.tight_ops import Product

# With fewer steps, packing them takes more time than it saves.
_MIN_STEPS = 8


class TightLoop(Implementation):
    name, description = "tight_loop", "a CPU loop that skips padding"

    def accepts(self, spec: Spec) -> bool:
        if not (spec.has_values and cpu.is_plain_call(spec)):
            return False
        return all(
            function is None or activation_name(function) in ACTIVATIONS
            for function in (spec.activation, spec.recurrent_activation)
        )

    def is_worthwhile(self, spec: Spec) -> bool:
        is_long = spec.steps is None or spec.steps >= _MIN_STEPS
        return is_long and (spec.masked or may_copy_inputs(spec))

    def run(self, call: RNNCall) -> RNNResult:
        return chunks.run(_run_whole, call, _chunk_steps)


def _chunk_steps(call: RNNCall) -> int:
    # Padding takes no memory here, so only the valid steps have to fit.
    if call.mask is not None:
        if call.mask.count_nonzero() <= chunks.slots_per_chunk(call):
            return call.inputs.shape[1]
    return chunks.steps_per_chunk(call)


def _run_whole(call: RNNCall) -> RNNResult:
    packing = Packing(call)
    dropout_masks = [
        packing.sort(torch.stack(each), 1) if each else None
        for each in (call.input_dropout, call.recurrent_dropout)
    ]
    states = [packing.sort(state) for state in call.states]
    weights = (call.kernel, call.recurrent_kernel, call.bias)
    inputs = call.inputs
    if call.mask is None:
        inputs = inputs.transpose(0, 1)
        inputs = (inputs.flip(0) if call.spec.go_backwards else inputs).flatten(
            0, 1
        )
    operands = (inputs, *weights, *states)
    steps = _Steps(call.settings(), packing, *dropout_masks)
    if chunks.needs_gradients(call):
        histories = _Differentiated.apply(steps, *operands)
    else:
        histories = steps.forward(*operands)[1:]
    result = packing.unpack(call, list(histories))
    return second_order.attach(call, result)


class _Steps:
    """Holds the parts of a call that have no gradient."""

    def __init__(
        self,
        call: RNNCall,
        packing: Packing,
        input_dropout: Tensor,
        state_dropout: Tensor,
    ) -> None:
        self.call, self.packing = call, packing
        self.input_dropout, self.state_dropout = input_dropout, state_dropout
        if input_dropout is not None:
            self.input_rows = packing.slot_rows()

    def cell(self, weight: Tensor) -> tight_cells.TightCell:
        cell = tight_cells.class_for(self.call)
        return cell(self.call, self.packing, weight, self.state_dropout)

    def projection(self, kernel: Tensor, span: slice) -> Product:
        """Multiplies the inputs of this range of slots by `kernel`."""
        masks = self.input_dropout
        if masks is not None:
            masks = masks.index_select(1, self.input_rows[span])
        return Product(kernel, masks)

    def forward(self, *operands: Tensor) -> list[Tensor]:
        """Returns the gates, and the history of each state."""
        inputs, kernel, weight, bias, *states = operands
        slots, (units, width) = sum(self.packing.sizes), weight.shape
        with internals.without_autograd():
            cell = self.cell(weight)
            biases = [bias, None] if bias is None or bias.ndim == 1 else bias
            gates = inputs.new_empty((slots, width + cell.spare * units))
            projected = gates[:, :width]
            projected[:] = 0 if bias is None else biases[0]
            for span, x in self.packing.blocks(inputs):
                self.projection(kernel, span).add(projected[span], x)
            histories = []
            for state in states:
                history = inputs.new_empty((len(state) + slots + 1, units))
                history[: len(state)], history[-1] = state, 0
                histories.append(history)
            cell.forward(gates, biases[1], *histories)
        return [gates, *histories]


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
        inputs, kernel, weight, gates, *histories = ctx.saved_tensors
        _, needs_x, needs_kernel, _, needs_bias, *_ = ctx.needs_input_grad
        dx = d_kernel = d_bias = None
        with internals.without_autograd(), torch.autocast("cpu", enabled=False):
            steps, packing = ctx.steps, ctx.steps.packing
            cell = steps.cell(weight)
            totals = [
                torch.zeros_like(history) if seed is None else seed.clone()
                for seed, history in zip(seeds, histories)
            ]
            d, d_weight, d_second = cell.backward(gates, *histories, *totals)
            if needs_x:
                dx = d.new_zeros((len(d), len(kernel)))
                steps.projection(kernel, slice(None)).pull(dx, d)
                dx = packing.scatter(dx)
            if needs_kernel:
                d_kernel = torch.zeros_like(kernel)
                for span, x in packing.blocks(inputs):
                    product = steps.projection(kernel, span)
                    product.add_weight_gradient(d_kernel, x, d[span], None)
            if needs_bias:
                d_bias = d.sum(0)
            if needs_bias and d_second is not None:
                d_bias = torch.stack([d_bias, d_second])
            d_states = [total[: packing.batch].clone() for total in totals]
        return None, dx, d_kernel, d_weight, d_bias, *d_states
