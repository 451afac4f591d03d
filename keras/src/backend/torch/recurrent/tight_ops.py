"""The in-place pieces that the tight loop's cells are made of."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from keras.src.backend.common.recurrent.problem import Tensor

_aten = torch.ops.aten


class Activation(NamedTuple):
    apply_: Callable[[Tensor], Tensor]
    # Given `g` and the activation's *output*, writes `g` times its slope.
    pull: Callable[..., Tensor]


def _from_slope(slope: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda g, y, grad_input: torch.mul(g, slope(y), out=grad_input)


ACTIVATIONS = {
    "tanh": Activation(torch.tanh_, _aten.tanh_backward.grad_input),
    "sigmoid": Activation(torch.sigmoid_, _aten.sigmoid_backward.grad_input),
    "relu": Activation(torch.relu_, _from_slope(torch.sign)),
    "linear": Activation(lambda x: x, _from_slope(torch.ones_like)),
    "elu": Activation(
        functional.elu_, _from_slope(lambda y: y.clamp(max=0) + 1)
    ),
    "softsign": Activation(
        lambda x: x.div_(x.abs() + 1), _from_slope(lambda y: (1 - y.abs()) ** 2)
    ),
    "hard_sigmoid": Activation(
        torch._C._nn.hardsigmoid_,
        _from_slope(lambda y: (y * (1 - y)).sign() / 6),
    ),
}


class Product:
    """`x @ weight`, where each gate may first drop out `x` by its own mask.

    `masks` is `(gates, rows, features)`, and `x` has its leading rows.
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

    def weight_gradient(
        self, x: Tensor, d_out: Tensor, rows: Callable[[], Tensor]
    ) -> Tensor:
        """For all slots at once. `rows()` gives the row of each."""
        if self.masks is None:
            return x.T @ d_out
        index, pairs = rows(), zip(self.masks, self._by_gate(d_out))
        parts = [m.index_select(0, index).mul_(x).T @ d for m, d in pairs]
        return torch.cat(parts, 1)
