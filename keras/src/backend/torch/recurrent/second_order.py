"""Adds higher-order gradients to kernels that only have a first order.

An ordinary backward pass goes through the kernel. One that will itself be
differentiated, or is batched, runs the call again on the loop instead.
"""

from collections.abc import Callable
from collections.abc import Sequence
from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent.loop import run_loop

# Computes some outputs from their operands, with ordinary ops.
Recompute = Callable[[list[Tensor]], list[Tensor]]


def attach(call: RNNCall, result: RNNResult) -> RNNResult:
    """Wraps the parts of a call's result that the layer reads."""
    spec, mask, (last, _, unread) = call.spec, call.mask, result
    if not unread[0].requires_grad:
        return result
    # Only autograd may hold the operands, so that it can free them.
    bare = call.with_operands(mask, [None] * 4)

    def read_parts(result: RNNResult) -> list[Tensor]:
        output = result[1] if spec.return_sequences else result[0]
        return [output, *result[2]] if spec.reads_states else [output]

    def recompute(operands: list[Tensor]) -> list[Tensor]:
        return read_parts(run_loop(bare.with_operands(mask, operands)))

    parts = read_parts(result)
    y, *states = _Either.apply(recompute, len(parts), *parts, *call.operands())
    if not spec.return_sequences:
        return y, y[:, None], states or unread
    return y[:, -1] if states else last, y, states or unread


class _Either(torch.autograd.Function):
    """An identity whose gradients take either the kernel or the loop."""

    @staticmethod
    def forward(ctx: Any, recompute: Any, count: int, *tensors: Tensor) -> Any:
        ctx.recompute = recompute
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[count:])
        return tuple([output.detach() for output in tensors[:count]])

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        needed = ctx.needs_input_grad[2 + len(seeds) :]
        given = [seed for seed in seeds if seed is not None]
        if not given or not needs_loop(given[0]):
            return None, None, *seeds, *[None] * len(needed)
        found = pull(ctx.recompute, ctx.saved_tensors, needed, seeds)
        return None, None, *[None] * len(seeds), *found


def needs_loop(seed: Tensor) -> bool:
    """Whether this backward pass will be differentiated, or is batched."""
    return (
        torch.is_grad_enabled()
        # These hold in `jacobian(vectorize=True)`, and under `vmap`.
        or internals.is_legacy_batched(seed)
        or internals.is_under_functorch()
    )


def pull(
    recompute: Recompute,
    operands: Sequence[Tensor],
    needed: Sequence[bool],
    seeds: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Returns the gradients of the `needed` operands, through `recompute`."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One operand may be computed from another. Differentiating with
        # respect to fresh views keeps that path from counting twice.
        views = [x if x is None else x[...] for x in operands]
        outputs = recompute(views)
    gradients = torch.autograd.grad(
        [y for y, seed in zip(outputs, seeds) if seed is not None],
        [x for x, wanted in zip(views, needed) if wanted],
        [seed for seed in seeds if seed is not None],
        create_graph=keeps_graph,
        allow_unused=True,
    )
    found = iter(gradients)
    return [next(found) if wanted else None for wanted in needed]
