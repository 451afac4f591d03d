"""Runs any mask on a kernel that only knows right-padded rows.

A masked step leaves the state as it is, so it can be taken out: each row's
valid steps move to its front, and the outputs move back. Shapes do not depend
on the mask's values, and no value is read on the host.
"""

from collections.abc import Callable
from typing import Any

from keras.src import backend
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult

# Takes a forward call with no mask, and lengths of at least 1. Gives the
# outputs, if the call returns sequences, and the states after those lengths.
RunPadded = Callable[[RNNCall, Tensor], tuple[Tensor, list[Tensor]]]
_MORE_THAN_ANY_LENGTH = 2**30


class Masking:
    """A backend's subclass supplies the few ops that differ."""

    # The framework, for `cumsum`, `ones_like`, `where` and `zeros_like`. On a
    # short call, the dtype checks of Keras's own ops would be the main cost.
    framework: Any
    index_dtype = "int32"
    # What the backend's generic loop outputs before a row's first valid step:
    # the initial state, or zeros.
    starts_from_state = False

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        """For each row, reads `[first, *steps]` at that row of `index`."""
        raise NotImplementedError

    def run(self, call: RNNCall, run_padded: RunPadded) -> RNNResult:
        xp, mask = self.framework, call.mask
        valid = backend.ops.cast(mask, self.index_dtype)
        inputs = self._valid_steps_first(call, valid)
        if call.go_backwards:
            # TensorFlow can reverse booleans on a GPU, but not `int64`.
            flipped = backend.ops.numpy.flip(mask, 1)
            valid = backend.ops.cast(flipped, self.index_dtype)
        seen = xp.cumsum(valid, 1)
        lengths = seen[:, -1:]
        has_steps = lengths > 0
        # Kernels reject an empty row, so it runs one step, which is undone.
        lengths = xp.where(has_steps, lengths, xp.ones_like(lengths))[:, 0]
        padded = call._replace(inputs=inputs, mask=None, go_backwards=False)
        outputs, states = run_padded(padded, lengths)
        states = [
            xp.where(has_steps, new, old)
            for new, old in zip(states, call.states)
        ]

        first = call.states[0]
        if call.zero_output_for_mask:
            seen = seen * valid
        if call.zero_output_for_mask or not self.starts_from_state:
            first = xp.zeros_like(first)
        last = xp.where(seen[:, -1:] > 0, states[0], first)
        if call.return_sequences:
            return last, self.read_steps(first, outputs, seen), states
        return last, last[:, None], states

    def _valid_steps_first(self, call: RNNCall, valid: Tensor) -> Tensor:
        """Each row's valid steps, in the order they run, and then zeros."""
        xp, sort = self.framework, backend.ops.numpy.sort
        step = xp.cumsum(xp.ones_like(valid), 1)
        # A valid step gets a negative key, so it sorts before a masked one's 0.
        if call.go_backwards:
            index = -sort(-step * valid, 1)
        else:
            keys = (step - _MORE_THAN_ANY_LENGTH) * valid
            index = sort(keys, 1) % _MORE_THAN_ANY_LENGTH
        zeros = xp.zeros_like(call.inputs[:, 0])
        return self.read_steps(zeros, call.inputs, index)
