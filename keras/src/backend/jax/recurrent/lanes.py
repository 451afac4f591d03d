"""A CPU loop whose work follows the valid steps, not the padded rectangle.

The rows' valid steps are laid end to end, and cut into a few lanes of equal
length. Each turn of the loop takes one step from each lane. A row that is cut
in two runs its early steps at the start of the next lane, and its later steps
at the end of its own. No row is longer than a lane, so the early steps always
come first. All shapes are static: the mask sets only the number of turns.
"""

import functools
from collections.abc import Callable
from typing import Any
from typing import NamedTuple

import jax
from jax import lax
from jax import numpy as jnp

from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.masking import blank_output
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.jax.recurrent import loop
from keras.src.backend.jax.recurrent import shortcut

ROWS_PER_LANE = 4


def run(call: RNNCall) -> RNNResult:
    call = call.with_tensors()
    weights = [call.kernel, call.recurrent_kernel, call.bias]
    operands = (call.inputs, weights, jnp.concatenate(call.states, 1))
    fixed = (call.mask, (call.input_dropout, call.recurrent_dropout))
    states, *outputs = shortcut.run(_Lanes(call.settings()), operands, fixed)
    states = jnp.split(states, len(call.states), 1)
    return loop.as_result(call, outputs[0] if outputs else None, states)


class _Plan(NamedTuple):
    """Which step of which row each lane computes in each turn.

    A step is an index into the flattened mask. A slot is one lane in one turn.
    """

    lanes: Tensor
    turns: Tensor
    valid_count: Tensor
    # For each slot, its step.
    steps: Tensor
    # For each output, the slot of the latest valid step, or -1 before any.
    slots: Tensor


def _few_lanes(mask: Tensor) -> int:
    return -(-len(mask) // ROWS_PER_LANE)


def _make_plan(mask: Tensor, go_backwards: bool, idle_step: Any = 0) -> _Plan:
    order = -1 if go_backwards else 1
    steps = lax.iota("uint32", mask.size).reshape(mask.shape)[:, ::order]
    valid = mask[:, ::order]
    ones = valid.astype("int32")
    # XLA takes four times as long to compile a `cumsum`.
    total, counts = lax.scan(
        lambda n, x: (n + x,) * 2, jnp.int32(0), ones.ravel()
    )
    counts = counts.reshape(mask.shape)
    before = counts[:, :1] - ones[:, :1]
    seen, lengths = counts - before, counts[:, -1:] - before
    longest, few = jnp.maximum(lengths.max(), 1), jnp.int32(_few_lanes(mask))
    turns = jnp.maximum(longest, lax.div(total + few - 1, few))
    # With little padding, each row gets a lane: larger products are faster.
    is_padded = turns <= 2 * longest
    lanes = jnp.where(is_padded, few, len(mask))
    turns = jnp.where(is_padded, turns, longest)

    lane, start = lax.div(before, turns), lax.rem(before, turns)
    cut = jnp.maximum(start + lengths - turns, 0)
    is_head = seen <= cut
    turn = jnp.where(is_head, seen, start + seen - cut) - 1
    slots = jnp.where(
        seen > 0, turn * lanes + lane + is_head.astype("int32"), -1
    )
    idle = jnp.full(mask.size, idle_step, "uint32")
    steps = _put(idle, jnp.where(valid, slots, mask.size), steps)
    return _Plan(lanes, jnp.minimum(turns, total), total, steps, slots)


def _take(array: Tensor, rows: Tensor) -> Tensor:
    return array.at[rows].get(mode="clip")


def _put(array: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return array.at[rows].set(values, mode="drop")


def _take_turns(
    plan: _Plan, widths: Any, body: Callable[..., Any], carry: Any, order: int
) -> Any:
    """Traces a loop for each possible number of lanes, and runs the plan's."""

    def take_turn(lanes: int, index: Tensor, carry: Any) -> Any:
        turn = index if order > 0 else plan.turns - 1 - index
        # Unsigned indices spare XLA a slow check for negative ones.
        slot = (turn * lanes).astype("uint32")
        steps = lax.dynamic_slice_in_dim(plan.steps, slot, lanes)
        rows = lax.div(steps, jnp.uint32(plan.slots.shape[1]))
        is_busy = jnp.arange(lanes) * plan.turns + turn < plan.valid_count
        return body(carry, slot, steps, rows, is_busy)

    for lanes in widths:
        turns = jnp.where(plan.lanes == lanes, plan.turns, 0)
        turn = functools.partial(take_turn, lanes)
        carry = lax.fori_loop(0, turns, turn, carry)
    return carry


@jax.custom_jvp
def _recall(saved: Tensor, computed: Tensor) -> Tensor:
    """Returns `saved`, but is differentiated as if it were `computed`."""
    return saved


_recall.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


class _Lanes(NamedTuple):
    """Gives the final states side by side, and then any sequences."""

    settings: RNNCall

    @property
    def output_count(self) -> int:
        return 1 + self.settings.spec.return_sequences

    def applies(self, site: shortcut.Site, is_forward: bool) -> bool:
        return not site.is_mapped

    def reference(self, operands: Any, fixed: Any) -> list[Tensor]:
        call = self._call(fixed[1], *operands)._replace(mask=fixed[0])
        _, outputs, states = loop.scan(call)
        return [jnp.concatenate(states, 1), outputs][: self.output_count]

    def forward(self, operands: Any, fixed: Any, saves: bool) -> list[Tensor]:
        # An idle lane reads a valid step. Padding may hold NaN, which would
        # reach the gradients even when multiplied by zero.
        idle_step = fixed[0].argmax() if saves else 0
        plan = _make_plan(fixed[0], self.settings.spec.go_backwards, idle_step)
        run = functools.partial(self._forward, plan, saves)
        if saves:
            return run(operands, fixed)
        is_padded = plan.lanes < len(fixed[0])
        return lax.cond(is_padded, run, self.reference, operands, fixed)

    def _forward(
        self, plan: _Plan, saves: bool, operands: Any, fixed: Any
    ) -> list[Tensor]:
        (inputs, weights, first), (mask, drops) = operands, fixed
        inputs, units = inputs.reshape(mask.size, -1), len(weights[1])

        def step(states: Tensor, steps: Tensor, rows: Tensor) -> Any:
            old = _take(states, rows)
            kept = [old]

            def keep(gates: Tensor) -> Tensor:
                kept.append(gates)
                return gates

            new = self._step(
                keep, drops, rows, _take(inputs, steps), weights, old
            )
            outputs = [new[:, :units]] * self.settings.spec.return_sequences
            return new, outputs + kept * saves

        def body(
            carry: Any, slot: Any, steps: Any, rows: Any, is_busy: Any
        ) -> Any:
            new, kept = step(carry[0], steps, rows)
            write = functools.partial(lax.dynamic_update_slice_in_dim, axis=0)
            buffers = [write(x, k, slot) for x, k in zip(carry[1], kept)]
            rows = jnp.where(is_busy, rows, len(mask))
            return _put(carry[0], rows, new), buffers

        shapes = jax.eval_shape(step, first, plan.steps, plan.steps)[1]
        carry = (first, [jnp.zeros_like(x) for x in shapes])
        widths = [_few_lanes(mask)] + [len(mask)] * saves
        states, buffers = _take_turns(plan, widths, body, carry, 1)
        if self.settings.spec.return_sequences:
            buffers[0] = self._read_outputs(plan, mask, buffers[0], first)
        return [states, *buffers, *plan * saves]

    def backward(
        self, operands: Any, fixed: Any, results: Any, cotangents: Any
    ) -> Any:
        (inputs, weights, first), (mask, drops) = operands, fixed
        saved, plan = results[self.output_count : -5], _Plan(*results[-5:])
        flat, units = inputs.reshape(mask.size, -1), len(weights[1])
        d_outputs, d_first = [], 0
        if self.settings.spec.return_sequences:
            read = functools.partial(self._read_outputs, plan, mask)
            outputs = results[1].reshape(mask.size, units)
            *d_outputs, d_first = jax.vjp(read, outputs, first)[1](
                cotangents[1]
            )

        def body(
            carry: Any, slot: Any, steps: Any, rows: Any, is_busy: Any
        ) -> Any:
            d_inputs, d_weights, d_states = carry
            read = functools.partial(
                lax.dynamic_slice_in_dim, start_index=slot, slice_size=len(rows)
            )
            old, *gates = map(read, saved)

            def step(*operands: Any) -> list[Tensor]:
                recall = lambda computed: _recall(gates.pop(0), computed)
                new = self._step(recall, drops, rows, *operands)
                return [new, new[:, :units]][: self.output_count]

            pullback = jax.vjp(step, _take(flat, steps), weights, old)[1]
            d_new = jnp.where(is_busy[:, None], _take(d_states, rows), 0)
            dx, dw, d_old = pullback([d_new, *map(read, d_outputs)])
            steps, rows = (
                jnp.where(is_busy, x, mask.size) for x in (steps, rows)
            )
            d_weights = jax.tree.map(jnp.add, d_weights, dw)
            return (
                _put(d_inputs, steps, dx),
                d_weights,
                _put(d_states, rows, d_old),
            )

        carry = (*jax.tree.map(jnp.zeros_like, (flat, weights)), cotangents[0])
        widths = [_few_lanes(mask), len(mask)]
        dx, dw, d_states = _take_turns(plan, widths, body, carry, -1)
        return dx.reshape(inputs.shape), dw, d_states + d_first

    def _read_outputs(
        self, plan: _Plan, mask: Tensor, outputs: Tensor, first: Tensor
    ) -> Tensor:
        steps = _take(outputs, plan.slots)
        has_output = plan.slots >= 0
        if self.settings.spec.zero_output_for_mask:
            has_output = mask[
                :, :: -1 if self.settings.spec.go_backwards else 1
            ]
        first = first[:, None, : outputs.shape[1]]
        blank = blank_output(jnp, self.settings.spec, first)
        return jnp.where(has_output[..., None], steps, blank)

    def _step(
        self, tap: Callable[..., Tensor], drops: Any, rows: Any, *operands: Any
    ) -> Tensor:
        """`tap` gets the gates before their activation, and returns them."""
        drops = jax.tree.map(lambda x: _take(x, rows), drops)
        call = self._call(drops, *operands)

        def split(array: Tensor, count: int, axis: int) -> list[Tensor]:
            is_weight = array is call.kernel or array is call.recurrent_kernel
            return jnp.split(array if is_weight else tap(array), count, axis)

        cell = CellMath(call, split, jnp.concatenate)
        new = cell.step(cell.project(call.inputs), call.states)
        return jnp.concatenate(new, 1)

    def _call(self, drops: Any, x: Any, weights: Any, states: Any) -> RNNCall:
        states = jnp.split(states, states.shape[1] // len(weights[1]), 1)
        call = self.settings.with_operands(None, [x, *weights, *states])
        return call._replace(input_dropout=drops[0], recurrent_dropout=drops[1])
