"""Lays out the valid steps of a batch without gaps, for a call on a CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from keras.src.backend.common.recurrent.masking import output_sources
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Tensor

Array = Any
# Limits the inputs that are copied at once, to 512 KB in float32.
_BLOCK_ELEMENTS = 2**17
# A matrix product with fewer rows would be slow.
_MIN_BLOCK_SLOTS = 16


class Packing:
    """Sorts the rows by length, longest first, and lists their valid steps.

    The list has every row's first valid step, then every second one, and so
    on. An entry is called a slot, and `sizes` counts each step's slots. Rows
    of lengths 3 and 1 give `sizes = [2, 1, 1]`.

    The history of a state is a matrix: each row's initial value, then the
    value after each slot, and last a row of zeros for outputs that are blank.
    """

    def __init__(self, call: RNNCall) -> None:
        self.batch, self.steps = batch, steps = call.inputs.shape[:2]
        self.is_dense = call.mask is None
        if call.mask is None:
            self.sizes = [batch] * steps
            return
        self._valid = call.mask.numpy()[
            :, :: -1 if call.spec.go_backwards else 1
        ]
        self._is_reversed = call.spec.go_backwards
        self.lengths = self._valid.sum(1)
        self.order = np.argsort(-self.lengths, kind="stable")
        self.rank = np.argsort(self.order)
        # Each row lists its valid steps first, and then the masked ones.
        self._picks = np.argsort(~self._valid, axis=1, kind="stable")
        self.resize((batch - np.bincount(self.lengths).cumsum()[:-1]).tolist())

    def resize(self, sizes: list[int]) -> None:
        """Sets `sizes`, which may leave room for rows that have ended."""
        self.sizes = sizes
        # Where the states after 0, 1, 2... steps start in a history.
        self._starts = np.cumsum([0, self.batch, *sizes])

    def sort(self, rows: Tensor, axis: int = 0) -> Tensor:
        if self.is_dense:
            return rows
        return rows.index_select(axis, torch.from_numpy(self.order))

    def slots(self) -> tuple[Array, Array]:
        """Returns each slot's step, and its row's place in the sorted rows."""
        steps = np.arange(len(self.sizes)).repeat(np.array(self.sizes, int))
        starts = np.cumsum([0, *self.sizes])
        return steps, np.arange(len(steps)) - starts[steps]

    def slot_rows(self) -> Tensor:
        return torch.from_numpy(self.slots()[1])

    def blocks(self, inputs: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yields ranges of slots with their inputs, which are copied in turn.

        Without a mask, `inputs` must already have one row for each slot.
        """
        if self.is_dense:
            yield slice(None), inputs
            return
        steps, ranks = self.slots()
        size = max(_MIN_BLOCK_SLOTS, _BLOCK_ELEMENTS // inputs.shape[2])
        for start in range(0, len(steps), size):
            span = slice(start, start + size)
            yield span, self.read(inputs, steps[span], ranks[span])

    def scatter(self, values: Tensor) -> Tensor:
        """Moves each slot's value to its row and step. The rest is zeros."""
        if self.is_dense:
            return values
        rows, steps = self._locate(*self.slots())
        result = values.new_zeros((self.steps, self.batch, values.shape[1]))
        index = torch.from_numpy(steps * self.batch + rows)
        result.flatten(0, 1).index_copy_(0, index, values)
        return result.transpose(0, 1)

    def _locate(self, steps: Array, ranks: Array) -> tuple[Array, Array]:
        rows = self.order[ranks]
        steps = self._picks[rows, steps]
        return rows, self.steps - 1 - steps if self._is_reversed else steps

    def read(self, inputs: Tensor, steps: Array, ranks: Array) -> Tensor:
        """Copies the inputs of the slots with these steps and sorted rows."""
        rows, steps = self._locate(steps, ranks)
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
        """Returns new tensors, which a caller may detach or change in place."""
        shape = (self.steps, self.batch, -1)
        if self.is_dense:
            states = [h[-self.batch - 1 : -1].clone() for h in histories]
            if not call.spec.return_sequences:
                return states[0], states[0][:, None], states
            outputs = histories[0][self.batch : -1].view(shape).clone()
            return states[0], outputs.transpose(0, 1), states

        ends = self._starts[self.lengths] + self.rank
        states = [_take(history, ends) for history in histories]
        if not call.spec.return_sequences:
            return self.last_only(call, states)
        sources = output_sources(np, call.spec, self._valid).T
        blank = len(histories[0]) - 1
        index = np.where(sources > 0, self._starts[sources] + self.rank, blank)
        outputs = _take(histories[0], index.ravel()).view(shape)
        return outputs[-1], outputs.transpose(0, 1), states

    def last_only(self, call: RNNCall, states: list[Tensor]) -> RNNResult:
        """The result of a call that returns no sequence."""
        has_source = output_sources(np, call.spec, self._valid)[:, -1:] > 0
        last = torch.where(torch.from_numpy(has_source), states[0], 0)
        return last, last[:, None], states


def _take(rows: Tensor, index: Array) -> Tensor:
    return rows.index_select(0, torch.from_numpy(index))
