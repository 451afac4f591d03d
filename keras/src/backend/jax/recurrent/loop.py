"""Loops over the cell's equations, with no layer call in the step."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import numpy as jnp

from keras.src import backend
from keras.src.backend.common import AutocastScope
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.cells import has_keras_activations
from keras.src.backend.common.recurrent.masking import blank_output
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.spec import static_size
from keras.src.backend.jax.recurrent import devices

# Each compiled loop takes a few megabytes.
CACHE_SIZE = 16
Run = Callable[..., RNNResult]


def scan(call: RNNCall, unroll: int = 1) -> RNNResult:
    def make_cell() -> CellMath:
        return CellMath(call.with_tensors(), jnp.split, jnp.concatenate)

    # Under mixed precision, the weights are cast inside the step. That way
    # their gradients are summed in full precision, as in the generic loop.
    shared = make_cell() if call.kernel.dtype == call.spec.dtype else None

    def step(states: Any, scanned: Any) -> tuple[Any, Tensor]:
        (x, is_valid), cell = scanned, shared or make_cell()
        new, output = _step(cell, cell.project(x), is_valid, states)
        return new, output if call.spec.return_sequences else None

    valid = None if call.mask is None else call.mask.T[..., None]
    scanned = (call.inputs.swapaxes(0, 1), valid)
    states, outputs = jax.lax.scan(
        step,
        call.states,
        scanned,
        reverse=call.spec.go_backwards,
        unroll=unroll,
    )
    if outputs is not None:
        outputs = jnp.flip(outputs, 0) if call.spec.go_backwards else outputs
        outputs = outputs.swapaxes(0, 1)
    return as_result(call, outputs, states)


def hoisted_scan(call: RNNCall) -> RNNResult:
    """Multiplies the inputs of all steps by the kernel before the loop."""
    every_step = jax.tree.map(lambda x: x[:, None], call.input_dropout)
    call = call.with_tensors()._replace(input_dropout=every_step)
    cell = CellMath(call, jnp.split, jnp.concatenate)

    def step(states: Any, scanned: Any) -> tuple[Any, Tensor]:
        projected, is_valid = scanned
        return _step(cell, projected, is_valid, states)

    inputs, mask = call.inputs, call.mask
    if call.spec.go_backwards:
        inputs, mask = jax.tree.map(lambda x: jnp.flip(x, 1), (inputs, mask))
    valid = None if mask is None else mask.T[..., None]
    scanned = (cell.project(inputs).swapaxes(0, 1), valid)
    states, outputs = jax.lax.scan(step, call.states, scanned)
    return as_result(call, outputs.swapaxes(0, 1), states)


def _step(
    cell: CellMath, projected: Tensor, is_valid: Tensor | None, states: Any
) -> tuple[list[Tensor], Tensor]:
    """Returns the next states and the output. A masked row keeps its states."""
    new = cell.step(projected, states)
    if is_valid is None:
        return new, new[0]
    output = _output(cell.call, is_valid, new[0], states[0])
    return [jnp.where(is_valid, *pair) for pair in zip(new, states)], output


def _output(call: RNNCall, is_valid: Tensor, new: Tensor, old: Tensor) -> Any:
    return jnp.where(is_valid, new, blank_output(jnp, call.spec, old))


def as_result(call: RNNCall, outputs: Tensor, states: Any) -> RNNResult:
    last = states[0]
    if call.mask is not None and call.spec.zero_output_for_mask:
        is_valid = call.mask[:, 0 if call.spec.go_backwards else -1, None]
        last = _output(call, is_valid, last, last)
    return (
        last,
        outputs if call.spec.return_sequences else last[:, None],
        states,
    )


def run_compiled(function: Run, call: RNNCall, *options: Any) -> RNNResult:
    """Caches the compiled loop, which `lax.scan` would compile at each call."""
    with AutocastScope(None):
        weights = call.operands()[1:4]
        weights = jax.tree.map(backend.ops.convert_to_tensor, weights)
    states = [
        backend.ops.convert_to_tensor(x, call.spec.dtype) for x in call.states
    ]
    operands = [call.inputs, *weights, *states]
    if not has_keras_activations(call.spec):
        return function(call.with_operands(call.mask, operands), *options)
    shape = tuple(map(static_size, call.inputs.shape))
    compiled = _compile(function, call.settings(), options, shape)
    drops = (call.input_dropout, call.recurrent_dropout)
    return compiled(call.mask, operands, *drops)


@functools.lru_cache(CACHE_SIZE)
def _compile(function: Run, settings: RNNCall, options: Any, shape: Any) -> Run:
    """`shape` is only a cache key, so that old shapes free their memory."""

    def run(mask: Tensor, operands: Any, *drops: Any) -> RNNResult:
        call = settings._replace(
            input_dropout=drops[0], recurrent_dropout=drops[1]
        )
        return function(call.with_operands(mask, operands), *options)

    return jax.jit(run)


def is_cacheable(spec: Spec) -> bool:
    if spec.unroll or spec.is_empty or spec.export:
        return False
    return has_keras_activations(spec)


def _beats_generic_loop(spec: Spec) -> bool:
    # The gain is the cached compilation, which only an eager call needs. A
    # trace keeps the generic loop, the one that converters and debuggers know.
    return is_cacheable(spec) and not spec.is_staged


class HoistedScan(Implementation):
    """Keras 3.16 traces this scan for an unmasked GRU too."""

    name, description = "hoisted", "a scan"

    def is_worthwhile(self, spec: Spec) -> bool:
        if spec.is_staged and not spec.stock_calls_backend:
            return False
        # On a CPU, a wide batch gains nothing for the memory that this takes.
        is_wide = spec.device == "cpu" and (spec.batch or 0) >= 32
        if is_wide and not spec.training and _beats_generic_loop(spec):
            return False
        is_plain = not (spec.masked or spec.unroll or spec.drops_inside)
        return is_plain and spec.cell_type == "gru" and spec.reset_after

    def run(self, call: RNNCall) -> RNNResult:
        if devices.is_staged(call.inputs):
            return hoisted_scan(call)
        return run_compiled(hoisted_scan, call)


class Scan(Implementation):
    name, description = "scan", "a scan"

    def is_worthwhile(self, spec: Spec) -> bool:
        return _beats_generic_loop(spec)

    def run(self, call: RNNCall) -> RNNResult:
        return run_compiled(scan, call)


class UnrolledScan(Implementation):
    name, description = "unrolled", "a partly unrolled scan"
    needs_autotuning = True

    def run(self, call: RNNCall) -> RNNResult:
        return run_compiled(scan, call, 4)
