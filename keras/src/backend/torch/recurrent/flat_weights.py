"""Lays out a layer's weights as cuDNN wants them, in one buffer.

Given any other layout, torch warns and then makes such a copy itself.
"""

from collections.abc import Sequence
from typing import Any

import torch

from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall


def for_cudnn(calls: Sequence[RNNCall]) -> Sequence[Tensor]:
    """Returns two matrices and two biases for each direction.

    They are views of a buffer that holds all matrices, and then all biases.
    """
    weights = [w for c in calls for w in (c.kernel, c.recurrent_kernel, c.bias)]
    is_gru = calls[0].cell_type == "gru"
    if torch.is_grad_enabled():
        return _Flattened.apply(is_gru, *weights)
    return _flatten(is_gru, weights)


def _flatten(is_gru: bool, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    matrices = [weight for i, weight in enumerate(weights) if i % 3 < 2]
    biases, width = weights[2::3], weights[0].shape[1]
    sizes = [matrix.numel() for matrix in matrices] + [width] * len(matrices)
    # The buffer's zeros stand for the biases that the cell does not have.
    parts = weights[0].new_zeros(sum(sizes)).split_with_sizes(sizes)
    views = []
    for i, bias in enumerate(biases):
        for j in (2 * i, 2 * i + 1):
            views.append(parts[j].view(width, -1))
            _copy_gates(is_gru, matrices[j].T, 0, views[-1])
        slots = parts[len(matrices) + 2 * i :][:2]
        if bias is not None:
            for source, slot in zip(bias if is_gru else [bias], slots):
                _copy_gates(is_gru, source, 0, slot)
        views += slots
    return tuple(views)


def _copy_gates(
    is_gru: bool, source: Tensor, axis: int, out: Tensor | None = None
) -> Tensor:
    """Keras and cuDNN have a GRU's first two gates in opposite orders."""
    if is_gru:
        first, second, third = source.chunk(3, axis)
        return torch.cat([second, first, third], axis, out=out)
    return source.contiguous() if out is None else out.copy_(source)


class _Flattened(torch.autograd.Function):
    """One node for autograd, where the same ops would record about ten."""

    @staticmethod
    def forward(ctx: Any, is_gru: bool, *weights: Tensor) -> Any:
        ctx.is_gru = is_gru
        ctx.set_materialize_grads(False)
        return _flatten(is_gru, weights)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        is_gru, needed = ctx.is_gru, ctx.needs_input_grad[1:]
        if seeds[0] is None:
            # `second_order` has sent this backward pass through the loop.
            return (None,) * (1 + len(needed))
        gradients = []
        for i in range(0, len(seeds), 4):
            kernel, recurrent_kernel, *biases = seeds[i : i + 4]
            bias = torch.stack(biases) if is_gru else biases[0]
            gradients += [kernel.T, recurrent_kernel.T, bias]
        return None, *[
            _copy_gates(is_gru, gradient, -1) if is_needed else None
            for gradient, is_needed in zip(gradients, needed)
        ]
