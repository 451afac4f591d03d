"""Runs a long inference a few steps at a time, to limit its memory."""

from collections.abc import Callable
from typing import Any

from keras.src import backend
from keras.src.backend.common.recurrent import masking
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor


def run_in_chunks(
    run: Callable[[Tensor, Any, Tensor | None], RNNResult | None],
    spec: Spec,
    operands: tuple[Tensor, Any, Tensor | None],
    size: int,
    keep: Callable[[int, Tensor], None] | None = None,
) -> Any:
    """Returns an `RNNResult` with no sequence, or `None` if `run` does.

    Args:
        run: Runs `(inputs, states, mask)` for one chunk.
        spec: The call.
        operands: `(inputs, states, mask)` for all steps.
        size: The number of steps in a chunk.
        keep: Gets the number of steps that ran before a chunk, and the
            chunk's outputs.
    """
    xp, (inputs, states, mask) = backend.ops.numpy, operands
    steps = inputs.shape[1]
    last: Tensor = None
    for done in range(0, steps, size):
        span = slice(done, done + size)
        if spec.go_backwards:
            span = slice(max(steps - done - size, 0), steps - done)
        valid = None if mask is None else mask[:, span]
        if (result := run(inputs[:, span], states, valid)) is None:
            return None
        _, outputs, states = result
        if done and valid is not None:
            # `run` does not know what the previous chunk output last.
            valid = xp.flip(valid, 1) if spec.go_backwards else valid
            valid = backend.ops.cast(valid, "int32")
            sources = masking.output_sources(xp, spec, valid)
            has_source = sources[:, -outputs.shape[1] :, None] > 0
            blank = masking.blank_output(xp, spec, last)
            outputs = xp.where(has_source, outputs, blank[:, None])
        last = xp.copy(outputs[:, -1])
        if keep:
            keep(done, outputs)
    return last, last[:, None], states
