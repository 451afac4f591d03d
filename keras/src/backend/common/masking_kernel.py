"""Runs any mask on a kernel that only knows right-padded rows."""

from typing import Any

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor

_MORE_THAN_ANY_LENGTH = 2**30


class MaskingKernel(CudnnKernel):
    """Moves each row's valid steps to its front, and the outputs back.

    A masked step leaves the state as it is, so it can be taken out. Shapes do
    not depend on the mask's values, and no value is read on the host.
    """

    input_conditions: tuple[str, ...] = ()
    # What the backend's loop outputs before a row's first valid step: the
    # initial state, or zeros.
    starts_from_state = False
    # The framework, for `cumsum`, `ones_like`, `where` and `zeros_like`. On a
    # short call, the dtype checks of Keras's own ops would be the main cost.
    framework: Any
    index_dtype = "int32"

    def run_padded(self, call: RNNCall, lengths: Tensor | None) -> RNNResult:
        """Runs the kernel. The states are those after `lengths` steps, >= 1."""
        raise NotImplementedError

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        """For each row, reads `[first, *steps]` at that row of `index`."""
        raise NotImplementedError

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        return []

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors().with_bias()
        if call.mask is None:
            return self.run_padded(call, None)

        xp = self.framework
        valid = backend.ops.cast(call.mask, self.index_dtype)
        inputs = self._valid_steps_first(call, valid)
        if call.go_backwards:
            valid = backend.ops.numpy.flip(valid, 1)
        seen = xp.cumsum(valid, 1)
        lengths = seen[:, -1:]
        has_steps = lengths > 0
        padded = call._replace(
            inputs=inputs, mask=None, go_backwards=False, return_sequences=True
        )
        # Kernels reject an empty row, so it runs one step, which is undone.
        lengths = xp.where(has_steps, lengths, xp.ones_like(lengths))[:, 0]
        _, outputs, states = self.run_padded(padded, lengths)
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
