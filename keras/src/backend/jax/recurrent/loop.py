"""Loops over the cell's equations, with no layer call in the step."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import numpy as jnp

from keras.src import backend
from keras.src.backend.common import AutocastScope
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult

# Each compiled loop takes a few megabytes.
CACHE_SIZE = 16
_ACTIVATIONS = "keras.src.activations.activations"
Run = Callable[..., RNNResult]


def scan(call: RNNCall, hoist: bool = False, unroll: int = 1) -> RNNResult:
    """With `hoist`, projects the inputs of all steps before the loop."""

    def make_cell() -> CellMath:
        return CellMath(call.with_tensors(), jnp.split, jnp.concatenate)

    # Casting a weight in the step sums its gradient in its own dtype.
    shared = make_cell() if hoist or call.kernel.dtype == call.dtype else None
    zeroes = call.mask is not None and call.zero_output_for_mask

    def step(states: Any, scanned: Any) -> tuple[Any, Tensor]:
        (x, is_valid), cell = scanned, shared or make_cell()
        new = cell.step(x if hoist else cell.project(x), states)
        if is_valid is not None:
            new = [jnp.where(is_valid, *pair) for pair in zip(new, states)]
        output = jnp.where(is_valid, new[0], 0) if zeroes else new[0]
        return new, output if call.return_sequences else None

    steps = call.inputs.swapaxes(0, 1)
    valid = None if call.mask is None else call.mask.T[..., None]
    scanned = (shared.project(steps) if shared and hoist else steps, valid)
    states, outputs = jax.lax.scan(
        step, call.states, scanned, reverse=call.go_backwards, unroll=unroll
    )
    if outputs is not None:
        outputs = jnp.flip(outputs, 0) if call.go_backwards else outputs
        outputs = outputs.swapaxes(0, 1)
    return as_result(call, outputs, states)


def as_result(call: RNNCall, outputs: Tensor, states: Any) -> RNNResult:
    last = states[0]
    if call.mask is not None and call.zero_output_for_mask:
        last = jnp.where(
            call.mask[:, 0 if call.go_backwards else -1, None], last, 0
        )
    return last, outputs if call.return_sequences else last[:, None], states


def has_own_activations(call: Spec | RNNCall) -> bool:
    """A user's function may have weights or side effects, or mix the rows."""
    return all(
        getattr(function, "__module__", "") == _ACTIVATIONS
        for function in filter(
            None, (call.activation, call.recurrent_activation)
        )
    )


def run_compiled(function: Run, call: RNNCall, *options: Any) -> RNNResult:
    """An eager `lax.scan` would be compiled anew for each call."""
    with AutocastScope(None):
        weights = call.operands()[1:4]
        weights = jax.tree.map(backend.ops.convert_to_tensor, weights)
    states = [backend.ops.convert_to_tensor(x, call.dtype) for x in call.states]
    operands = [call.inputs, *weights, *states]
    if not has_own_activations(call):
        return function(call.with_operands(call.mask, operands), *options)
    shape = tuple(map(static_size, call.inputs.shape))
    compiled = _compile(function, call.settings(), options, shape)
    drops = (call.input_dropout, call.recurrent_dropout)
    return compiled(call.mask, operands, *drops)


@functools.lru_cache(CACHE_SIZE)
def _compile(function: Run, settings: RNNCall, options: Any, _: Any) -> Run:
    """Has an entry for each shape, since `jax.jit` would keep thousands."""

    def run(mask: Tensor, operands: Any, *drops: Any) -> RNNResult:
        call = settings._replace(
            input_dropout=drops[0], recurrent_dropout=drops[1]
        )
        return function(call.with_operands(mask, operands), *options)

    return jax.jit(run)


def beats_generic_loop(spec: Spec) -> bool:
    if spec.unroll or spec.is_empty or spec.context.export:
        return False
    return has_own_activations(spec)


class HoistedScan(Implementation):
    name, description = "hoisted", "a scan"

    def is_worthwhile(self, spec: Spec) -> bool:
        # On a CPU, a wide batch gains nothing for the memory that this takes.
        is_wide = spec.context.device == "cpu" and (spec.batch or 0) >= 32
        if is_wide and not spec.training and beats_generic_loop(spec):
            return False
        is_plain = not (spec.masked or spec.unroll or spec.drops_inside)
        return is_plain and spec.cell_type == "gru" and spec.reset_after

    def run(self, call: RNNCall) -> RNNResult:
        return run_compiled(scan, call, True)


class Scan(Implementation):
    name, description = "scan", "a scan"

    def is_worthwhile(self, spec: Spec) -> bool:
        return beats_generic_loop(spec)

    def run(self, call: RNNCall) -> RNNResult:
        return run_compiled(scan, call)


class UnrolledScan(Implementation):
    name, description = "unrolled", "a partly unrolled scan"

    def is_worthwhile(self, spec: Spec) -> bool:
        return False

    def run(self, call: RNNCall) -> RNNResult:
        return run_compiled(scan, call, False, 4)
