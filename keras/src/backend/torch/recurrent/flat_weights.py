"""Lays out a layer's weights as cuDNN wants them, in one buffer.

Given any other layout, torch warns and then makes such a copy itself.
"""

import functools
from collections.abc import Sequence

import torch

from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import internals


def flatten(spec: Spec, weights: Sequence[Tensor]) -> list[Tensor]:
    """Returns two matrices and two biases for each direction, with no gradient.

    `weights` has each direction's kernel, recurrent kernel and bias. The result
    is views of a buffer that holds all matrices, and then all biases.
    """
    directions, (features, width) = len(weights) // 3, weights[0].shape
    sizes = [width * features, width * spec.units] * directions
    sizes += [width] * 2 * directions
    order = _gate_order(spec, weights[0])
    views, slots, sources = [], [], []
    with internals.without_autograd():
        # The zeros stand for the biases that the cell does not have.
        parts = weights[0].new_zeros(sum(sizes)).split_with_sizes(sizes)
        for i in range(directions):
            kernel, recurrent_kernel, bias = weights[3 * i : 3 * i + 3]
            own = [kernel.t(), recurrent_kernel.t()]
            if bias is not None:
                own += [bias] if order is None else bias.unbind()
            views.append(parts[2 * i].view(width, features))
            views.append(parts[2 * i + 1].view(width, spec.units))
            views += parts[2 * (directions + i) :][:2]
            slots += views[4 * i :][: len(own)]
            sources += own
        if order is None:
            internals.copy_each(slots, sources)
        else:
            for slot, source in zip(slots, sources):
                slot.index_copy_(0, order, source)
    return views


def unflatten(spec: Spec, gradients: Sequence[Tensor]) -> list[Tensor]:
    """Turns the gradients of what `flatten` returned into the weights'."""
    order, result = _gate_order(spec, gradients[0]), []
    for i in range(0, len(gradients), 4):
        kernel, recurrent_kernel, *biases = gradients[i : i + 4]
        bias = biases[0] if order is None else torch.stack(biases)
        result += [kernel.t(), recurrent_kernel.t(), bias]
    if order is None:
        return result
    return [gradient.index_select(1, order) for gradient in result]


def _gate_order(spec: Spec, like: Tensor) -> Tensor | None:
    """Keras and cuDNN have a GRU's first two gates in opposite orders."""
    if spec.cell_type != "gru":
        return None
    # A tensor that is made under a dispatch mode may be a fake one.
    make = _swapped_rows if spec.has_values else _swapped_rows.__wrapped__
    return make(spec.units, like.device)


@functools.lru_cache(maxsize=64)
def _swapped_rows(units: int, device: torch.device) -> Tensor:
    # Autograd refuses to save a tensor that was made in inference mode.
    with torch.inference_mode(False):
        rows = torch.arange(3 * units, device="cpu").view(3, units)
        return rows[[1, 0, 2]].flatten().to(device)
