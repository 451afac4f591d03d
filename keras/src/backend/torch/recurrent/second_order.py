"""Adds higher-order gradients to kernels that only have a first order.

An ordinary backward pass goes through the kernel. One that will itself be
differentiated, or is batched, runs the call again on the loop instead.
"""

from typing import Any

import torch

from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent.loop import run_loop


def attach(calls: list[RNNCall], results: list[RNNResult]) -> list[RNNResult]:
    """Wraps the results of one call, or of both directions of a layer."""
    if not any(result[2][0].requires_grad for result in results):
        return results
    count, width = len(calls[0].operands()), 1 + len(results[0][2])
    has_sequences, mask = calls[0].return_sequences, calls[0].mask
    # Only autograd may hold the operands, so that it can free them.
    bare = [call.with_operands(mask, [None] * count) for call in calls]

    def recompute(operands: list[Tensor]) -> list[Tensor]:
        outputs = []
        for i, call in enumerate(bare):
            call = call.with_operands(mask, operands[i * count :][:count])
            last, sequence, states = run_loop(call)
            sequence = sequence.flip(1) if i else sequence
            outputs += [sequence if has_sequences else last, *states][:width]
        return outputs

    outputs = [t for r in results for t in (r[has_sequences], *r[2])]
    operands = [t for call in calls for t in call.operands()]
    outputs = _Either.apply(recompute, len(outputs), *outputs, *operands)
    attached = []
    for i in range(len(calls)):
        y, *states = outputs[i * width :][:width]
        if has_sequences:
            attached.append((y[:, 0 if i else -1], y, states))
        else:
            attached.append((y, y[:, None], states))
    return attached


class _Either(torch.autograd.Function):
    """An identity whose gradients take either the kernel or the loop."""

    @staticmethod
    def forward(ctx: Any, recompute: Any, count: int, *tensors: Tensor) -> Any:
        ctx.recompute = recompute
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[count:])
        return tuple(output.detach() for output in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        needed = ctx.needs_input_grad[2 + len(seeds) :]
        given = [i for i, seed in enumerate(seeds) if seed is not None]
        keeps_graph = torch.is_grad_enabled()
        if not given or not (keeps_graph or _is_batched(seeds[given[0]])):
            return None, None, *seeds, *[None] * len(needed)
        with torch.enable_grad():
            # One operand may be computed from another. Differentiating with
            # respect to fresh views keeps that path from counting twice.
            operands = [x if x is None else x[...] for x in ctx.saved_tensors]
            outputs = ctx.recompute(operands)
        gradients = torch.autograd.grad(
            [outputs[i] for i in given],
            [x for x, wanted in zip(operands, needed) if wanted],
            [seeds[i] for i in given],
            create_graph=keeps_graph,
            allow_unused=True,
        )
        found = iter(gradients)
        results = [next(found) if wanted else None for wanted in needed]
        return None, None, *[None] * len(seeds), *results


def _is_batched(seed: Tensor) -> bool:
    """True in `jacobian(vectorize=True)`, and under `vmap`."""
    return internals.is_legacy_batched(seed) or internals.is_under_functorch()
