"""Lays out only the valid steps of a batch, from a mask that is on the host."""

from typing import Any

import numpy as np
import torch

from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult

Array = Any


class Packing:
    """Rows go longest first, so those that reach a step are a leading block.

    The slots are these blocks, one after another. A *history* of a state is
    its initial value for each row, its value after each slot, and a row of 0.
    """

    def __init__(self, call: RNNCall) -> None:
        self.batch, self.steps = batch, steps = call.inputs.shape[:2]
        self.is_dense = call.mask is None
        if call.mask is None:
            self.sizes = [batch] * steps
            return
        self._valid = call.mask.numpy()[:, :: -1 if call.go_backwards else 1]
        self._is_reversed = call.go_backwards
        self.lengths = self._valid.sum(1)
        self.order = np.argsort(-self.lengths, kind="stable")
        self.rank = np.argsort(self.order)
        # For each row, its valid steps and then the others.
        self._picks = np.argsort(~self._valid, axis=1, kind="stable")
        self.resize((batch - np.bincount(self.lengths).cumsum()[:-1]).tolist())

    def resize(self, sizes: list[int]) -> None:
        """Sets each step's slots: at least one for each row that reaches it."""
        self.sizes = sizes
        # Where the states after 0, 1, 2... steps start in a history.
        self._starts = np.cumsum([0, self.batch, *sizes])

    def sort(self, rows: Tensor, axis: int = 0) -> Tensor:
        if self.is_dense:
            return rows
        return rows.index_select(axis, torch.from_numpy(self.order))

    def slots(self) -> tuple[Array, Array]:
        """For each slot, its step and its place among the sorted rows."""
        steps = np.arange(len(self.sizes)).repeat(np.array(self.sizes, int))
        starts = np.cumsum([0, *self.sizes])
        return steps, np.arange(len(steps)) - starts[steps]

    def slot_rows(self) -> Tensor:
        return torch.from_numpy(self.slots()[1])

    def pack(self, call: RNNCall) -> Tensor:
        if not self.is_dense:
            return self.read(readable(call.inputs), *self.slots())
        steps = call.inputs.transpose(0, 1)
        return (steps.flip(0) if call.go_backwards else steps).flatten(0, 1)

    def read(self, inputs: Tensor, steps: Array, ranks: Array) -> Tensor:
        """The inputs of those valid steps of those sorted rows."""
        rows = self.order[ranks]
        steps = self._picks[rows, steps]
        steps = self.steps - 1 - steps if self._is_reversed else steps
        if inputs.is_contiguous():
            return _take(inputs.flatten(0, 1), rows * self.steps + steps)
        if (time_major := inputs.transpose(0, 1)).is_contiguous():
            return _take(time_major.flatten(0, 1), steps * self.batch + rows)
        return inputs[torch.from_numpy(rows), torch.from_numpy(steps)]

    def before(self, history: Tensor) -> Tensor:
        """The state that each slot starts from."""
        if self.is_dense:
            return history[: -self.batch - 1]
        steps, ranks = self.slots()
        return _take(history, self._starts[steps] + ranks)

    def unpack(self, call: RNNCall, histories: list[Tensor]) -> RNNResult:
        """Gives fresh tensors, which a caller may detach or change in place."""
        shape = (self.steps, self.batch, -1)
        if self.is_dense:
            states = [h[-self.batch - 1 : -1].clone() for h in histories]
            if not call.return_sequences:
                return states[0], states[0][:, None], states
            outputs = histories[0][self.batch : -1].view(shape).clone()
            return states[0], outputs.transpose(0, 1), states

        ends = self._starts[self.lengths] + self.rank
        states = [_take(history, ends) for history in histories]
        if not call.return_sequences:
            return self.last_only(call, states)
        seen, zero = self._valid.cumsum(1).T, len(histories[0]) - 1
        shown = self._valid.T if call.zero_output_for_mask else seen > 0
        index = np.where(shown, self._starts[seen] + self.rank, zero)
        outputs = _take(histories[0], index.ravel()).view(shape)
        return outputs[-1], outputs.transpose(0, 1), states

    def last_only(self, call: RNNCall, states: list[Tensor]) -> RNNResult:
        shown = (
            self._valid[:, -1] if call.zero_output_for_mask else self.lengths
        )
        last = torch.where(torch.from_numpy(shown > 0)[:, None], states[0], 0)
        return last, last[:, None], states


def readable(inputs: Tensor) -> Tensor:
    """Time-major if it gets a gradient, which then has the loop's layout."""
    if inputs.requires_grad and torch.is_grad_enabled():
        return inputs.transpose(0, 1).contiguous().transpose(0, 1)
    return inputs


def _take(rows: Tensor, index: Array) -> Tensor:
    return rows.index_select(0, torch.from_numpy(index))
