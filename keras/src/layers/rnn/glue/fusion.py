"""Runs both directions of a `Bidirectional` in one kernel call."""

from typing import Any

from keras.src import backend
from keras.src import tree
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.rnn_call import BothResults
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import is_slow
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import describe
from keras.src.layers.rnn.glue import fallback
from keras.src.layers.rnn.glue.builtin_cell import starts_from_zeros
from keras.src.layers.rnn.glue.protocols import RecurrentLayer


def run(
    owner: Any, inputs: Tensor, states: Any, training: bool
) -> BothResults | None:
    """Returns `None` if the two layers must be called one after the other."""
    first: RecurrentLayer = owner.forward_layer
    second: RecurrentLayer = owner.backward_layer
    given = () if states is None else list(states)
    spec = owner._last_call.recall(owner, inputs, given, training)
    if spec is None:
        if not owner._can_fuse(states):
            return None
        inputs = describe.as_tensor(inputs)
        if (spec := _describe(owner, inputs, given, training)) is None:
            return None
        owner._last_call.keep(owner, spec, inputs)
    chosen = select(spec, get_table().implementations)
    if chosen is None or not _may_run_both(spec, chosen):
        return None

    cells = (first.cell, second.cell)
    states = [backend.ops.convert_to_tensor(x, spec.dtype) for x in given]
    states = states or _initial_states(spec, cells, inputs)
    half, inputs = len(states) // 2, backend.ops.cast(inputs, spec.dtype)
    forward, backward = [
        RNNCall(spec, inputs, x.kernel, x.recurrent_kernel, x.bias, own)
        for x, own in zip(cells, (states[:half], states[half:]))
    ]
    if autotune.applies_to(spec):
        chosen = autotune.choose(chosen, forward)
        if chosen is None or not chosen.is_bidirectional:
            return None
    spec.ran(chosen.runtime)
    try:
        both = chosen.run_both(forward, backward)
    except chosen.errors as error:
        # One direction at a time may still work, so `use_cudnn=True` does not
        # raise yet.
        fallback.warn_of_failure(spec, error)
        return None
    if both is None:
        return None
    # Under torch's autocast, a kernel returns another dtype than it was given.
    output, *states = [
        backend.ops.cast(x, spec.dtype) for x in (both[0], *both[1])
    ]
    return output, states


def each_layers(owner: Any, both: BothResults) -> list[Any]:
    """Returns what `owner`'s two layers would, but both in input order."""
    (joined, states), units = both, owner.forward_layer.cell.units
    outputs = [joined[..., :units], joined[..., units:]]
    if not owner.return_state:
        return outputs
    half = len(states) // 2
    return [(outputs[0], *states[:half]), (outputs[1], *states[half:])]


def _describe(
    owner: Any, inputs: Tensor, states: Any, training: bool
) -> Spec | None:
    """Returns one spec for both layers, if they are alike."""
    first: RecurrentLayer = owner.forward_layer
    second: RecurrentLayer = owner.backward_layer
    states = [describe.as_tensor(state) for state in states]
    specs = []
    for layer in (first, second):
        blockers = layer._cudnn_blockers(layer.cell, training)
        spec = describe.make_spec(
            layer,
            layer.cell,
            blockers,
            training,
            inputs,
            states,
            go_backwards=False,
            label=cudnn.label(owner),
            requires_cudnn=first.use_cudnn is True or second.use_cudnn is True,
            records=(first._runtime_record, second._runtime_record),
        )
        specs.append(spec)
    # Where the backend narrows `float64` to `float32`, one call for both
    # directions would round the outputs differently.
    if specs[0] != specs[1] or spec.dtype != owner.compute_dtype:
        return None
    return spec


def _may_run_both(spec: Spec, chosen: Implementation) -> bool:
    # A layer warns about its own blockers only if it is called by itself.
    may_warn = is_slow(spec, chosen) and spec.is_blocked_by("config", "input")
    return chosen.is_bidirectional and not may_warn


def _initial_states(spec: Spec, cells: Any, inputs: Tensor) -> list[Tensor]:
    if all(map(starts_from_zeros, cells)):
        return []
    rows = backend.ops.shape(inputs)[0]
    states = tree.flatten([c.get_initial_state(batch_size=rows) for c in cells])
    return [backend.ops.convert_to_tensor(x, spec.dtype) for x in states]
