"""What a mask does to the outputs, and how any mask runs on a kernel."""

from collections.abc import Callable
from typing import Any
from typing import NamedTuple

from keras.src import backend
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor

# Gets a forward call with no mask, and each row's length, which is at least 1.
# Returns the outputs, and each row's states after its length.
RunPadded = Callable[[RNNCall, Tensor], tuple[Tensor, list[Tensor]]]
_MORE_THAN_ANY_LENGTH = 2**30


def output_sources(xp: Any, spec: Spec, valid: Tensor) -> Tensor:
    """Says which valid step of its row each step takes its output from.

    A masked step repeats the latest output, so `[0, 1, 0, 1]` gives
    `[0, 1, 1, 2]`. With `zero_output_for_mask` it gives `[0, 1, 0, 2]`.
    A step whose source is 0 outputs `blank_output`.

    Args:
        xp: NumPy, or a framework with the same `cumsum` and `zeros_like`.
        spec: The call.
        valid: The mask as integers, with its steps in the order they run.
    """
    seen = xp.cumsum(valid, 1)
    return seen * valid if spec.zero_output_for_mask else seen


def blank_output(xp: Any, spec: Spec, earlier: Tensor) -> Tensor:
    """The output of a step with no source, if `earlier` was output before."""
    return xp.zeros_like(earlier) if spec.zero_output_for_mask else earlier


class MaskOps(NamedTuple):
    """What `run_masked` needs from a backend."""

    # The framework itself. On a short call, Keras's ops would spend most of
    # the time checking dtypes.
    framework: Any
    # `read_steps(first, steps, index)` reads each row of `[first, *steps]` at
    # the same row of `index`.
    read_steps: Callable[[Tensor, Tensor, Tensor], Tensor]
    index_dtype: str = "int32"
    # Before a row's first valid step, the backend's generic loop outputs the
    # initial state if this is true, and zeros if not.
    starts_from_state: bool = False


def run_masked(ops: MaskOps, call: RNNCall, run_padded: RunPadded) -> RNNResult:
    """Runs any mask on a kernel that only takes padding at the end of a row.

    A masked step leaves the state unchanged, so it can be left out. No shape
    depends on the mask's values, and no value is copied to the host.
    """
    xp = ops.framework

    # Prepare: move each row's valid steps to its front.
    valid = backend.ops.cast(call.mask, ops.index_dtype)
    order = _valid_steps_first(xp, valid, call.spec.go_backwards)
    inputs = ops.read_steps(
        xp.zeros_like(call.inputs[:, 0]), call.inputs, order
    )
    lengths = xp.cumsum(valid, 1)[:, -1:]
    has_steps = lengths > 0
    # Kernels reject an empty row, so it runs one step that is then ignored.
    lengths = xp.where(has_steps, lengths, xp.ones_like(lengths))[:, 0]

    # Run.
    padded = call._replace(inputs=inputs, mask=None)
    outputs, states = run_padded(padded.with_spec(go_backwards=False), lengths)

    # Restore: put each output back at its step.
    states = [xp.where(has_steps, *pair) for pair in zip(states, call.states)]
    if call.spec.go_backwards:
        # TensorFlow can reverse booleans on a GPU, but not `int64`.
        flipped = backend.ops.numpy.flip(call.mask, 1)
        valid = backend.ops.cast(flipped, ops.index_dtype)
    sources = output_sources(xp, call.spec, valid)
    if ops.starts_from_state:
        blank = blank_output(xp, call.spec, call.states[0])
    else:
        blank = xp.zeros_like(call.states[0])
    last = xp.where(sources[:, -1:] > 0, states[0], blank)
    if call.spec.return_sequences:
        return last, ops.read_steps(blank, outputs, sources), states
    return last, last[:, None], states


def _valid_steps_first(xp: Any, valid: Tensor, go_backwards: bool) -> Tensor:
    """Lists each row's valid steps, counted from 1, and then zeros."""
    sort = backend.ops.numpy.sort
    step = xp.cumsum(xp.ones_like(valid), 1)
    # A valid step gets a negative key, so it sorts before a masked step's 0.
    if go_backwards:
        return -sort(-step * valid, 1)
    keys = (step - _MORE_THAN_ANY_LENGTH) * valid
    return sort(keys, 1) % _MORE_THAN_ANY_LENGTH
