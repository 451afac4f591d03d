"""The in-place activations and matrix products of the tight loop."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import internals


class Activation(NamedTuple):
    apply_: Callable[[Tensor], Tensor]
    # `pull(g, y, grad_input=out)` writes to `out` the product of `g` and the
    # activation's slope, which it finds from the activation's output `y`.
    pull: Callable[..., Tensor]


def _from_slope(slope: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda g, y, grad_input: torch.mul(g, slope(y), out=grad_input)


ACTIVATIONS = {
    "tanh": Activation(torch.tanh_, internals.tanh_backward),
    "sigmoid": Activation(torch.sigmoid_, internals.sigmoid_backward),
    "relu": Activation(torch.relu_, _from_slope(torch.sign)),
    "linear": Activation(lambda x: x, _from_slope(torch.ones_like)),
    "elu": Activation(
        functional.elu_, _from_slope(lambda y: y.clamp(max=0) + 1)
    ),
    "softsign": Activation(
        lambda x: x.div_(x.abs() + 1), _from_slope(lambda y: (1 - y.abs()) ** 2)
    ),
    "hard_sigmoid": Activation(
        lambda x: x.add_(3).clamp_(0, 6).div_(6),
        _from_slope(lambda y: (y * (1 - y)).sign() / 6),
    ),
}


class Product:
    """`x @ weight`, where each gate may first drop out `x` by its own mask.

    `masks` has the shape `(gates, rows, features)`. If `x` has fewer rows, it
    uses the masks of the first ones.
    """

    def __init__(self, weight: Tensor, masks: Tensor | None) -> None:
        self.weight, self.transposed, self.masks = weight, weight.T, masks
        if masks is not None:
            self.gates = len(masks)
            self.weight = self._by_gate(weight)
            self.transposed = self.weight.mT

    def _by_gate(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.gates, -1)).transpose(0, 1)

    def add(self, out: Tensor, x: Tensor) -> Tensor:
        """Adds the product to `out`."""
        if self.masks is None:
            return out.addmm_(x, self.weight)
        self._by_gate(out).baddbmm_(x * self.masks[:, : len(x)], self.weight)
        return out

    def pull(self, dx: Tensor, d_out: Tensor) -> Tensor:
        """Adds the gradient of `x` to `dx`."""
        if self.masks is None:
            return dx.addmm_(d_out, self.transposed)
        each = torch.bmm(self._by_gate(d_out), self.transposed)
        return dx.add_(each.mul_(self.masks[:, : len(dx)]).sum(0))

    def add_weight_gradient(
        self, total: Tensor, x: Tensor, d_out: Tensor, rows: Tensor | None
    ) -> Tensor:
        """Adds the weight's gradient, summed over the slots in `x`, to `total`.

        `rows` picks each slot's mask, unless there is one mask for each slot.
        """
        if self.masks is None:
            return total.addmm_(x.T, d_out)
        gates = (self._by_gate(total), self.masks, self._by_gate(d_out))
        for part, mask, d in zip(*gates):
            mask = mask if rows is None else mask.index_select(0, rows)
            part.addmm_((x * mask).T, d)
        return total
