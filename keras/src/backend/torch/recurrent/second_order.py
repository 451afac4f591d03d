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
    if not any([result[2][0].requires_grad for result in results]):
        return results
    has_sequences, reads_states = (
        calls[0].return_sequences,
        calls[0].reads_states,
    )
    count = len(calls[0].operands())
    # Only autograd may hold the operands, so that it can free them.
    bare = [call.with_operands(call.mask, [None] * count) for call in calls]

    def read_parts(result: RNNResult) -> list[Tensor]:
        output = result[1] if has_sequences else result[0]
        return [output, *result[2]] if reads_states else [output]

    def recompute(operands: list[Tensor]) -> list[Tensor]:
        outputs = []
        for i, call in enumerate(bare):
            call = call.with_operands(call.mask, operands[i * count :][:count])
            last, sequence, states = run_loop(call)
            sequence = sequence.flip(1) if i else sequence
            outputs += read_parts((last, sequence, states))
        return outputs

    outputs = [part for result in results for part in read_parts(result)]
    operands = [operand for call in calls for operand in call.operands()]
    outputs = _Either.apply(recompute, len(outputs), *outputs, *operands)
    attached, width = [], len(outputs) // len(calls)
    for i, (last, _, unread) in enumerate(results):
        y, *states = outputs[i * width :][:width]
        if not has_sequences:
            attached.append((y, y[:, None], states or unread))
        elif reads_states:
            attached.append((y[:, 0 if i else -1], y, states))
        else:
            attached.append((last, y, unread))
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
