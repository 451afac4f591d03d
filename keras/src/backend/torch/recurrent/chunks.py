"""Decides how much of a call may be in memory at once."""

from collections.abc import Callable

import torch

from keras.src.backend.common.recurrent.chunking import run_in_chunks
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor

# Limits rows * steps * units in one chunk. The gates and other temporaries are
# about 8 times as large, so a chunk needs about 8 MB in float32.
CHUNK_ELEMENTS = 2**18


def needs_gradients(call: RNNCall) -> bool:
    return torch.is_grad_enabled() and any(
        [x is not None and x.requires_grad for x in call.operands()]
    )


def can_afford_copies(spec: Spec, copies: int) -> bool:
    """Whether this many copies of the inputs add little to a call's memory."""
    slots = (spec.batch or 0) * (spec.steps or 0)
    # Beside the gates of every step, a few features do not matter.
    features = (spec.features or 0) - 2 * spec.units
    return copies * slots * features <= 8 * CHUNK_ELEMENTS


def slots_per_chunk(call: RNNCall) -> int:
    """The limit on rows * steps in a chunk."""
    features, units = len(call.kernel), len(call.recurrent_kernel)
    elements = CHUNK_ELEMENTS * 3 // 4
    if call.spec.return_sequences:
        # The result is large anyway, so its chunks can be larger too.
        returned = call.inputs.shape[:2].numel() * units
        elements = 2 * CHUNK_ELEMENTS + returned // 8
    return elements // max(units, features // 4)


def steps_per_chunk(call: RNNCall) -> int:
    return max(1, slots_per_chunk(call) // max(1, len(call.inputs)))


def run(
    run_whole: Callable[[RNNCall], RNNResult],
    call: RNNCall,
    chunk_steps: Callable[[RNNCall], int] = steps_per_chunk,
) -> RNNResult:
    """Calls `run_whole` once, or once for each chunk of a long inference."""
    call = call.with_tensors()
    # A trace would record the number of steps as a constant. Autograd keeps
    # every step, so chunks would save nothing.
    is_tracing = torch.jit.is_tracing() or torch.compiler.is_compiling()
    if (
        is_tracing
        or (steps := call.inputs.shape[1]) == 1
        or needs_gradients(call)
        or steps <= (size := chunk_steps(call))
    ):
        last, outputs, states = run_whole(call)
    else:
        last, outputs, states = _run_chunks(run_whole, call, size)
    # A trace must hold the same ops with and without gradients.
    is_shared = is_tracing or call.spec.reads_states or last.requires_grad
    if is_shared and not call.spec.return_sequences:
        # Changing the output in place must not change the state, which the
        # caller or the backward pass may still read.
        last = last.clone()
    return last, outputs, states


def _run_chunks(
    run_whole: Callable[[RNNCall], RNNResult], call: RNNCall, size: int
) -> RNNResult:
    each, sequence = call.with_spec(reads_states=True), None

    def run_one(
        inputs: Tensor, states: list[Tensor], mask: Tensor
    ) -> RNNResult:
        return run_whole(each._replace(inputs=inputs, states=states, mask=mask))

    def keep(done: int, outputs: Tensor) -> None:
        nonlocal sequence
        if sequence is None:
            # The generic loop's outputs are also time-major in memory.
            shape = (call.inputs.shape[1], *outputs[:, 0].shape)
            sequence = outputs.new_empty(shape).transpose(0, 1)
        sequence[:, done : done + size] = outputs

    operands = (call.inputs, call.states, call.mask)
    last, outputs, states = run_in_chunks(
        run_one,
        call.spec,
        operands,
        size,
        keep if call.spec.return_sequences else None,
    )
    return last, outputs if sequence is None else sequence, states
