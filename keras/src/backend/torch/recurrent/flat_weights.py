"""Lays out a layer's weights as cuDNN wants them, in one buffer.

Given any other layout, torch warns and then makes such a copy itself.
"""

import functools
from collections.abc import Sequence

import torch

from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import internals


def had_kernel(spec: Spec, bias: Tensor | None) -> bool:
    """Whether Keras without the table gives this call to cuDNN too.

    If not, the caller may rely on what the loop gave: outputs that it may
    change in place, and gradients that are contiguous.
    """
    return spec.stock_calls_backend and bias is not None and not spec.masked


def for_cudnn(spec: Spec, weights: Sequence[Tensor]) -> list[Tensor]:
    """Returns two matrices and two biases for each direction.

    `weights` has each direction's kernel, recurrent kernel and bias.
    """
    slots, order = _slots(weights), None
    if spec.cell_type == "gru":
        # A tensor that is made under a dispatch mode may be a fake one.
        make = _gru_order if spec.has_values else _gru_order.__wrapped__
        order = make(spec.units, weights[0].device)
    transpose = torch.t if had_kernel(spec, weights[2]) else transposed
    for i in range(len(weights) // 3):
        kernel, recurrent_kernel, bias = weights[3 * i : 3 * i + 3]
        sources = [transpose(kernel), transpose(recurrent_kernel)]
        if bias is not None:
            sources += [bias] if order is None else bias.unbind()
        for source, slot in zip(sources, slots[4 * i :]):
            if order is None:
                slot.copy_(source)
            else:
                slot.index_copy_(0, order, source)
    return slots


def transposed(weight: Tensor) -> Tensor:
    if weight.requires_grad and torch.is_grad_enabled():
        # This copies nothing, and makes the weight's gradient contiguous.
        weight = weight.flatten().view_as(weight)
    return weight.T


def _slots(weights: Sequence[Tensor]) -> list[Tensor]:
    """Returns parts of one buffer, with all matrices before all biases."""
    directions, (features, width) = len(weights) // 3, weights[0].shape
    sizes = [width * features, width * weights[1].shape[0]] * directions
    sizes += [width] * 2 * directions
    # Autograd does not see that these are views. So it takes a copy to one of
    # them for a plain copy, and sends the gradient straight back.
    with internals.without_autograd():
        # The zeros stand for the biases that the cell does not have.
        parts = weights[0].new_zeros(sum(sizes)).split_with_sizes(sizes)
        slots = []
        for i in range(0, 2 * directions, 2):
            slots += [parts[i].view(width, -1), parts[i + 1].view(width, -1)]
            slots += parts[2 * directions + i :][:2]
    return slots


@functools.lru_cache(maxsize=64)
def _gru_order(units: int, device: torch.device) -> Tensor:
    """Keras and cuDNN have a GRU's first two gates in opposite orders."""
    # Autograd refuses to save a tensor that was made in inference mode.
    with torch.inference_mode(False):
        rows = torch.arange(3 * units, device="cpu").view(3, units)
        return rows[[1, 0, 2]].flatten().to(device)
