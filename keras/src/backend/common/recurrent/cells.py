"""The equations of the built-in cells, shared by all backends' loops."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import GATES
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor


def has_keras_activations(spec: Spec) -> bool:
    """False for a user's function, which may have weights or side effects."""
    return all(
        getattr(f, "__module__", "") == "keras.src.activations.activations"
        for f in (spec.activation, spec.recurrent_activation)
        if f is not None
    )


class CellMath:
    """Computes steps of a built-in cell on tensors, without calling the cell.

    Args:
        call: The call, whose weights must already be tensors.
        split: The framework's `split(tensor, count, axis)`.
        concatenate: The framework's `concatenate(tensors, axis)`.
    """

    def __init__(
        self,
        call: RNNCall,
        split: Callable[..., Any],
        concatenate: Callable[..., Tensor],
    ) -> None:
        self.call, self.split, self.concatenate = call, split, concatenate
        self.gates = GATES[call.spec.cell_type]
        self.input_bias, self.recurrent_bias = call.bias, None
        if call.bias is not None and len(call.bias.shape) == 2:
            self.input_bias, self.recurrent_bias = call.bias[0], call.bias[1]
        if call.recurrent_dropout or not call.spec.reset_after:
            self.recurrent_gates = split(call.recurrent_kernel, self.gates, 1)

    def project(self, inputs: Tensor) -> Tensor:
        """Returns the inputs' share of the gates, for one step or several."""
        kernel, masks = self.call.kernel, self.call.input_dropout
        if masks:
            gates = self.split(kernel, self.gates, 1)
            product = self._per_gate(inputs, gates, masks)
        else:
            product = inputs @ kernel
        return product if self.input_bias is None else product + self.input_bias

    def step(self, projected: Tensor, states: Any) -> list[Tensor]:
        """Returns the next states, of which the first is also the output."""
        if self.call.spec.cell_type == "lstm":
            return self._lstm(projected, *states)
        if self.call.spec.cell_type == "gru":
            return self._gru(projected, *states)
        return [self.call.spec.activation(projected + self._recur(states[0]))]

    def _lstm(self, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        squash, gate = (
            self.call.spec.activation,
            self.call.spec.recurrent_activation,
        )
        write, keep, new, show = self.split(projected + self._recur(h), 4, 1)
        c = gate(keep) * c + gate(write) * squash(new)
        return [gate(show) * squash(c), c]

    def _gru(self, projected: Tensor, h: Tensor) -> list[Tensor]:
        squash, gate = (
            self.call.spec.activation,
            self.call.spec.recurrent_activation,
        )
        keep, reset, new = self.split(projected, 3, 1)
        if self.call.spec.reset_after:
            to_keep, to_reset, to_new = self.split(self._recur(h), 3, 1)
            memory = gate(reset + to_reset) * to_new
        else:
            masks, weights = self.call.recurrent_dropout, self.recurrent_gates
            dropped = [h * mask for mask in masks] if masks else [h] * 3
            to_keep = dropped[0] @ weights[0]
            reset = gate(reset + dropped[1] @ weights[1])
            memory = (reset * dropped[2]) @ weights[2]
        keep = gate(keep + to_keep)
        return [keep * h + (1 - keep) * squash(new + memory)]

    def _recur(self, h: Tensor) -> Tensor:
        if masks := self.call.recurrent_dropout:
            product = self._per_gate(h, self.recurrent_gates, masks)
        else:
            product = h @ self.call.recurrent_kernel
        bias = self.recurrent_bias
        return product if bias is None else product + bias

    def _per_gate(self, x: Tensor, weights: Any, masks: list[Tensor]) -> Tensor:
        products = [(x * mask) @ w for mask, w in zip(masks, weights)]
        return self.concatenate(products, -1)
