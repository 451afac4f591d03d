"""One call of torch's RNN op on a GPU, with gradients of any order.

A small layer's GPU waits for the host, so each op and each autograd node that
is saved here speeds up the whole call. One node stands before the op and lays
out the weights. cuDNN has only a first gradient, so in a backward pass that
needs more, hooks take the seeds away from the op and hand them to that node.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import flat_weights
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import second_order
from keras.src.backend.torch.recurrent.loop import run_loop


def had_kernel(spec: Spec, bias: Tensor | None) -> bool:
    """Whether Keras without the table gives this call to cuDNN too.

    If not, the caller may rely on what the loop gave: outputs that it may
    change in place, and gradients that are contiguous.
    """
    return spec.stock_calls_backend and bias is not None and not spec.masked


def run(
    spec: Spec, inputs: Tensor, states: list[Tensor], weights: list[Tensor]
) -> Sequence[Tensor]:
    """Returns the sequence and the final states, for one direction or both.

    The states have an axis for directions, and `weights` has three for each.
    """
    if not torch.is_grad_enabled():
        flat = flat_weights.flatten(spec, weights)
        return native.call_op(spec, inputs, states, flat, batch_first=True)

    diverted: dict[int, Tensor] = {}
    tensors, count = [inputs, *states], 1 + len(states)
    prepared = _prepare(spec, count, diverted, *tensors, *weights)
    for i in range(count):
        if prepared[i] is not None:
            tensors[i] = prepared[i]
    results = native.call_op(
        spec, tensors[0], tensors[1:], prepared[count:], batch_first=True
    )
    for index in _read_results(spec, count):
        result = results[index]
        if (node := result.grad_fn) is not None:
            hook = functools.partial(_divert, diverted, index, result.output_nr)
            node.register_prehook(hook)
    return results


def _read_results(spec: Spec, count: int) -> Sequence[int]:
    if spec.reads_states:
        return range(count)
    return [0 if spec.return_sequences else 1]


def _divert(kept: dict[int, Tensor], index: int, place: int, seeds: Any) -> Any:
    if seeds[place] is None or not second_order.needs_loop(seeds[place]):
        return None
    kept[index] = seeds[place]
    return (*seeds[:place], None, *seeds[place + 1 :])


class _Prepare(torch.autograd.Function):
    """Gets `count` tensors for the inputs and states, and then the weights."""

    @staticmethod
    def forward(
        ctx: Any, spec: Spec, count: int, diverted: Any, *operands: Tensor
    ) -> Any:
        ctx.spec, ctx.count, ctx.diverted = spec, count, diverted
        ctx.may_transpose = had_kernel(spec, operands[-1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        needed = ctx.needs_input_grad[3:]
        flat = flat_weights.flatten(spec, operands[count:])
        if not any(needed[count:]):
            # This spares cuDNN the gradients of frozen weights.
            ctx.mark_non_differentiable(*flat)
        # The inputs and states pass through, if they have a gradient.
        pairs = zip(operands[:count], needed)
        return *[x.detach() if on else None for x, on in pairs], *flat

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        spec, count, needed = ctx.spec, ctx.count, ctx.needs_input_grad[3:]
        found = [*given[:count], *[None] * (len(needed) - count)]
        if given[count] is not None:
            weights = flat_weights.unflatten(spec, given[count:])
            if not ctx.may_transpose:
                weights = [weight.contiguous() for weight in weights]
            found[count:] = weights
        if ctx.diverted:
            seeds = [ctx.diverted.pop(i, None) for i in range(count)]
            on_loop = functools.partial(_on_loop, spec, count)
            more = second_order.pull(on_loop, ctx.saved_tensors, needed, seeds)
            found = [_sum(*pair) for pair in zip(found, more)]
        return (
            None,
            None,
            None,
            *[x if on else None for x, on in zip(found, needed)],
        )


_prepare = internals.bare_apply(_Prepare)


def _sum(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


def _on_loop(spec: Spec, count: int, operands: list[Tensor]) -> list[Tensor]:
    """Computes what the op does, with ordinary ops."""
    inputs, *states = operands[:count]
    sequences, finals = [], []
    for i, start in enumerate(range(count, len(operands), 3)):
        own = spec._replace(go_backwards=i == 1, return_sequences=True)
        weights, first = operands[start : start + 3], [x[i] for x in states]
        _, sequence, final = run_loop(
            RNNCall(own).with_operands(None, [inputs, *weights, *first])
        )
        sequences.append(sequence.flip(1) if i else sequence)
        finals.append(final)
    return [torch.cat(sequences, 2), *map(torch.stack, zip(*finals))]
