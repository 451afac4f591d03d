"""Runs a long inference a stretch of time at a time, to bound its memory."""

import torch

from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult

# Of one state over a piece's steps. The gates and the rest are some 8 times it.
PIECE_ELEMENTS = 2**18


def needs_gradients(call: RNNCall) -> bool:
    return torch.is_grad_enabled() and any(
        [x is not None and x.requires_grad for x in call.operands()]
    )


def piece_elements(call: RNNCall) -> int:
    """A call that returns its sequence holds that much anyway."""
    if not call.return_sequences:
        return PIECE_ELEMENTS * 3 // 4
    returned = call.inputs.shape[1] * call.states[0].numel()
    return 2 * PIECE_ELEMENTS + returned // 8


class InPieces(Implementation):
    def run_whole(self, call: RNNCall) -> RNNResult:
        raise NotImplementedError

    def piece_steps(self, call: RNNCall) -> int:
        return max(1, piece_elements(call) // max(1, call.states[0].numel()))

    def for_many_runs(self, call: RNNCall) -> RNNCall:
        """Does once what each piece would otherwise repeat."""
        return call

    def run(self, call: RNNCall) -> RNNResult:
        last, outputs, states = self._run(call.with_tensors())
        if call.reads_states and not call.return_sequences:
            # Changing the output in place must not change the state.
            last = last.clone()
        return last, outputs, states

    def _run(self, call: RNNCall) -> RNNResult:
        # A size must not be read while tracing, which would fix it.
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return self.run_whole(call)
        steps, size = call.inputs.shape[1], self.piece_steps(call)
        if steps <= size or needs_gradients(call):
            return self.run_whole(call)

        call, states, sequence = self.for_many_runs(call), call.states, None
        last = torch.zeros_like(states[0])
        for done in range(0, steps, size):
            span = slice(done, done + size)
            if call.go_backwards:
                span = slice(max(steps - done - size, 0), steps - done)
            mask = None if call.mask is None else call.mask[:, span]
            piece = call._replace(
                inputs=call.inputs[:, span],
                mask=mask,
                states=states,
                reads_states=True,
            )
            _, outputs, states = self.run_whole(piece)
            if mask is not None and not call.zero_output_for_mask:
                # Until its first valid step, a row repeats the piece before.
                seen = (mask.flip(1) if call.go_backwards else mask).cumsum(1)
                is_new = seen[:, -outputs.shape[1] :, None] > 0
                outputs = torch.where(is_new, outputs, last[:, None])
            last = outputs[:, -1].clone(memory_format=torch.contiguous_format)
            if call.return_sequences:
                if sequence is None:
                    sequence = last.new_empty((steps, *last.shape))
                sequence[done : done + size] = outputs.transpose(0, 1)
        if sequence is None:
            return last, last[:, None], states
        return last, sequence.transpose(0, 1), states
