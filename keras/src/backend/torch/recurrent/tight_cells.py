"""Each cell's forward and backward pass over packed steps, in place.

Most of a step's time is the overhead of calling its ops. So whatever does not
depend on the previous step is computed for all steps at once: the inputs' share
of the gates, the activations' slopes, and the weights' gradients.

`packing.py` explains slots and histories. In the loops, `h0` and `c0` are the
states before a step, `h` and `c` those after it, and `dx` the gradient of `x`.
"""

from collections.abc import Iterator
from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent.loop import activation_name
from keras.src.backend.torch.recurrent.packing import Packing
from keras.src.backend.torch.recurrent.tight_ops import ACTIVATIONS
from keras.src.backend.torch.recurrent.tight_ops import Product


class TightCell:
    """`forward` turns the projected inputs into gates, and fills histories.

    `backward` completes the histories' gradients, and returns those of the
    projected inputs, the recurrent kernel, and its bias if it has one.
    """

    # How many more gates the cell stores than the kernel has.
    spare = 0

    def __init__(
        self, call: RNNCall, packing: Packing, weight: Tensor, masks: Tensor
    ) -> None:
        self.act = ACTIVATIONS[activation_name(call.spec.activation)]
        gate = call.spec.recurrent_activation or call.spec.activation
        self.gate = ACTIVATIONS[activation_name(gate)]
        self.packing, self.units = packing, len(weight)
        self.weight, self.masks = weight, masks
        self.recur = Product(weight, masks)

    def forward(self, gates: Tensor, bias: Tensor, *histories: Tensor) -> None:
        raise NotImplementedError

    def backward(self, gates: Tensor, *tensors: Tensor) -> tuple[Any, ...]:
        raise NotImplementedError

    def steps(
        self, histories: list[Tensor], *slots: Tensor, reverse: bool = False
    ) -> Iterator[Any]:
        """Yields views for each step.

        First come each history's states before and after the step, and then
        the step's part of each tensor in `slots`.
        """
        sizes, columns = self.packing.sizes, []
        earlier = [self.packing.batch, *sizes]
        for history in histories:
            blocks = history[:-1].split_with_sizes(earlier)
            triples = zip(blocks, earlier, sizes)
            before = [x if had == n else x[:n] for x, had, n in triples]
            columns += [before, blocks[1:]]
        columns += [tensor.split_with_sizes(sizes) for tensor in slots]
        return zip(*(c[::-1] for c in columns) if reverse else columns)

    def after(self, history: Tensor) -> Tensor:
        return history[self.packing.batch : -1]

    def weight_gradient(self, product: Product, x: Tensor, d: Tensor) -> Tensor:
        rows = None if self.masks is None else self.packing.slot_rows()
        total = x.new_zeros((x.shape[1], d.shape[1]))
        return product.add_weight_gradient(total, x, d, rows)


class Simple(TightCell):
    def forward(self, gates: Tensor, bias: Tensor, *histories: Tensor) -> None:
        (hs,), add, act = histories, self.recur.add, self.act.apply_
        self.after(hs).copy_(gates)
        for h0, h in self.steps([hs]):
            act(add(h, h0))

    def backward(self, gates: Tensor, *tensors: Tensor) -> tuple[Any, ...]:
        hs, dhs = tensors
        ds = torch.ones_like(gates)
        self.act.pull(ds, self.after(hs), grad_input=ds)
        for dh0, dh, d in self.steps([dhs], ds, reverse=True):
            self.recur.pull(dh0, d.mul_(dh))
        before = self.packing.before(hs)
        return ds, self.weight_gradient(self.recur, before, ds), None


class Lstm(TightCell):
    def forward(self, gates: Tensor, bias: Tensor, *histories: Tensor) -> None:
        add, act, gate = self.recur.add, self.act.apply_, self.gate.apply_
        views = (gates, gates[:, : 2 * self.units], *gates.chunk(4, 1))
        for h0, h, c0, c, z, i_f, i, f, g, o in self.steps(
            [*histories], *views
        ):
            add(z, h0)
            gate(i_f)
            torch.mul(f, c0, out=c).addcmul_(i, act(g))
            act(h.copy_(c)).mul_(gate(o))

    def backward(self, gates: Tensor, *tensors: Tensor) -> tuple[Any, ...]:
        hs, cs, dhs, dcs = tensors
        (i, f, g, o), ds = gates.chunk(4, 1), torch.empty_like(gates)
        di, df, dg, do = ds.chunk(4, 1)
        through = self.act.apply_(self.after(cs).clone())
        self.gate.pull(g, i, grad_input=di)
        self.gate.pull(self.packing.before(cs), f, grad_input=df)
        self.act.pull(i, g, grad_input=dg)
        self.gate.pull(through, o, grad_input=do)
        self.act.pull(o, through, grad_input=through)

        by_carry = ds.unflatten(1, (4, -1))[:, :3]
        views = (ds, by_carry, do, f, through, self.after(dcs)[:, None])
        for step in self.steps([dhs, dcs], *views, reverse=True):
            dh0, dh, dc0, dc, d, d_ifg, d_o, keep, to_carry, dc_wide = step
            dc0.addcmul_(dc.addcmul_(dh, to_carry), keep)
            d_ifg.mul_(dc_wide)
            d_o.mul_(dh)
            self.recur.pull(dh0, d)
        before = self.packing.before(hs)
        return ds, self.weight_gradient(self.recur, before, ds), None


class Gru(TightCell):
    """Beside its three gates, it stores the state's share of the third."""

    spare = 1

    def forward(self, gates: Tensor, bias: Tensor, *histories: Tensor) -> None:
        add, act, gate = self.recur.add, self.act.apply_, self.gate.apply_
        both, three = gates[:, : 2 * self.units], gates[:, : 3 * self.units]
        z, r, memory, n = parts = gates.chunk(4, 1)
        n.copy_(memory)
        memory.zero_()
        if bias is not None:
            three.add_(bias)
        for step in self.steps([*histories], three, both, *parts):
            h0, h, three, both, z, r, memory, n = step
            add(three, h0)
            gate(both)
            torch.lerp(act(n.addcmul_(r, memory)), h0, z, out=h)

    def backward(self, gates: Tensor, *tensors: Tensor) -> tuple[Any, ...]:
        (hs, dhs), (z, r, memory, n) = tensors, gates.chunk(4, 1)
        before, ds = self.packing.before(hs), torch.empty_like(gates)
        dz, dr, d_memory, dn = ds.chunk(4, 1)
        self.gate.pull(torch.sub(before, n, out=dz), z, grad_input=dz)
        self.act.pull(1 - z, n, grad_input=dn)
        self.gate.pull(torch.mul(dn, memory, out=dr), r, grad_input=dr)
        torch.mul(dn, r, out=d_memory)

        three = ds[:, : 3 * self.units]
        views = (ds.unflatten(1, (4, -1)), self.after(dhs)[:, None], three, z)
        for step in self.steps([dhs], *views, reverse=True):
            dh0, dh, d_all, dh_wide, d, keep = step
            d_all.mul_(dh_wide)
            self.recur.pull(dh0.addcmul_(dh, keep), d)
        d_weight = self.weight_gradient(self.recur, before, three)
        d_bias = three.sum(0)
        d_memory.copy_(dn)
        return three, d_weight, d_bias


class GruResetBefore(TightCell):
    def products(self) -> list[Product]:
        """One product gives the first two gates, and one the third."""
        weights = self.weight.split(2 * self.units, 1)
        masks = [None] * 2 if self.masks is None else self.masks.split(2)
        return [Product(*pair) for pair in zip(weights, masks)]

    def forward(self, gates: Tensor, bias: Tensor, *histories: Tensor) -> None:
        (to_both, to_new), both = self.products(), gates[:, : 2 * self.units]
        act, gate = self.act.apply_, self.gate.apply_
        for step in self.steps([*histories], both, *gates.chunk(3, 1)):
            h0, h, both, z, r, n = step
            gate(to_both.add(both, h0))
            torch.lerp(act(to_new.add(n, r * h0)), h0, z, out=h)

    def backward(self, gates: Tensor, *tensors: Tensor) -> tuple[Any, ...]:
        (hs, dhs), (z, r, n) = tensors, gates.chunk(3, 1)
        before, ds = self.packing.before(hs), torch.empty_like(gates)
        dz, dr, dn = ds.chunk(3, 1)
        self.gate.pull(torch.sub(before, n, out=dz), z, grad_input=dz)
        self.gate.pull(before, r, grad_input=dr)
        self.act.pull(1 - z, n, grad_input=dn)

        (to_both, to_new), both = self.products(), ds[:, : 2 * self.units]
        views = (both, dz, dr, dn, z, r, torch.zeros_like(before))
        for step in self.steps([dhs], *views, reverse=True):
            dh0, dh, d_both, d_z, d_r, d_n, keep, reset, d_kept = step
            d_z.mul_(dh)
            d_r.mul_(to_new.pull(d_kept, d_n.mul_(dh)))
            to_both.pull(dh0.addcmul_(dh, keep).addcmul_(d_kept, reset), d_both)
        parts = [
            self.weight_gradient(to_both, before, both),
            self.weight_gradient(to_new, before * r, dn),
        ]
        return ds, torch.cat(parts, 1), None


def class_for(call: RNNCall) -> type[TightCell]:
    if call.spec.cell_type == "gru":
        return Gru if call.spec.reset_after else GruResetBefore
    return Lstm if call.spec.cell_type == "lstm" else Simple
