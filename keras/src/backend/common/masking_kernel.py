"""Runs any mask on a kernel that only knows right-padded rows."""

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor

_AFTER_ANY_STEP = 2**30


class MaskingKernel(CudnnKernel):
    """Moves each row's valid steps to its front, and the outputs back.

    A masked step leaves the state as it is, so it can be taken out. Shapes do
    not depend on the mask's values, and no value is read on the host.
    """

    input_conditions: tuple[str, ...] = ()
    # What the backend's loop outputs before a row's first valid step: the
    # initial state, or zeros.
    starts_from_state = False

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

        xp = backend.ops.numpy
        valid = backend.ops.cast(call.mask, "int32")
        if call.go_backwards:
            valid = xp.flip(valid, 1)
        seen = xp.cumsum(valid, 1)
        lengths = seen[:, -1:]
        has_steps = lengths > 0
        padded = call._replace(
            inputs=self._valid_steps_first(call, valid, seen),
            mask=None,
            go_backwards=False,
            return_sequences=True,
        )
        # Kernels reject an empty row, so it runs one step, which is undone.
        at_least_one = lengths + backend.ops.cast(~has_steps, "int32")
        _, outputs, states = self.run_padded(padded, at_least_one[:, 0])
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

    def _valid_steps_first(
        self, call: RNNCall, valid: Tensor, seen: Tensor
    ) -> Tensor:
        xp = backend.ops.numpy
        rank = seen + (1 - valid) * _AFTER_ANY_STEP
        order = xp.argsort(xp.flip(rank, 1) if call.go_backwards else rank, 1)
        is_step = xp.cumsum(xp.ones_like(valid), 1) <= seen[:, -1:]
        # Padding reads zeros, whatever the masked steps held.
        index = (order + 1) * backend.ops.cast(is_step, "int32")
        zeros = xp.zeros_like(call.inputs[:, 0])
        return self.read_steps(zeros, call.inputs, index)
