"""A loop on the CPU that computes only the valid steps of a masked batch.

With the rows sorted by length, those that have a k-th valid step come first, so
each step works on a shorter slice of the states. The shapes differ from step to
step, which a graph allows at no cost, but XLA and the converters do not.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.masking import output_sources
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.by_device import SwappedIn
from keras.src.backend.tensorflow.recurrent.gradients import Function
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import pullback
from keras.src.backend.tensorflow.recurrent.graph_loop import GraphLoop
from keras.src.backend.tensorflow.recurrent.graph_loop import LoopPasses

# Stacking the weights saves ops in each step, but copies them once. That pays
# if there are at most this many weights for each step.
_WEIGHTS_PER_STEP = 2**12


class PackedLoop(GraphLoop):
    """Only autotuning picks this: some converters cannot read its graph."""

    name, description = "packed_loop", "a loop that skips padding"
    needs_autotuning = True

    def accepts(self, spec: Spec) -> bool:
        is_on_cpu = spec.device == "cpu"
        takes = is_on_cpu and spec.masked and spec.reset_after
        return takes and super().accepts(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        return True

    def function(self, settings: RNNCall) -> Function:
        saves = internals.could_possibly_record()
        return SwappedIn("CPU", _PackedPasses(settings, saves))


class _Packing:
    """Lays out all first valid steps, then all second ones, and so on."""

    def __init__(self, mask: Tensor, call: RNNCall) -> None:
        mask = tf.reverse(mask, [1]) if call.spec.go_backwards else mask
        ones = tf.cast(mask, "int32")
        seen = tf.cumsum(ones, 1)
        lengths = seen[:, -1]
        self.order = tf.argsort(lengths, direction="DESCENDING")
        self.rank = tf.math.invert_permutation(self.order)
        steps = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
        widths = tf.reduce_sum(tf.cast(steps[:, None] < lengths, "int32"), 1)
        ends = tf.cumsum(widths)
        rest = tf.size(lengths) - widths
        self.bounds = tf.stack([ends - widths, ends, widths, rest], 1)
        # Where each step's output is, counted from 1. A 0 stands for zeros.
        firsts = tf.pad(ends - widths + 1, [[1, 0]])
        places = tf.gather(firsts, seen) + self.rank[:, None]
        has_output = output_sources(tf, call.spec, ones) > 0
        self.outputs = tf.where(has_output, places, 0)
        valid = tf.where(mask)
        packed = tf.math.invert_permutation(tf.gather_nd(places, valid) - 1)
        # The row and the time of each packed step.
        self.inputs = tf.gather(valid, packed)
        if call.spec.go_backwards:
            last = tf.shape(mask, "int64")[1] - 1
            self.inputs = self.inputs * [1, -1] + [0, last]

    def scan(
        self,
        step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
        sequences: Tensors,
        states: Tensors,
        widths: list[int],
        reverse: bool = False,
    ) -> tuple[Tensors, Tensors]:
        """`step(slices, states)` gives new states, and tensors of `widths`."""
        count = tf.shape(self.bounds)[0]
        spans, splits = self.bounds[:, :2, None], self.bounds[:, 2:]

        def body(t: Tensor, states: Tensors, lists: Any) -> Any:
            start, end = tf.unstack(tf.gather(spans, t))
            sizes = tf.gather(splits, t)
            active, done = zip(*(tf.split(s, sizes) for s in states))
            slices = [tf.strided_slice(x, start, end) for x in sequences]
            new, outputs = step(slices, active)
            return (
                t + (-1 if reverse else 1),
                [
                    tf.ensure_shape(tf.concat(parts, 0), old.shape)
                    for old, *parts in zip(states, new, done)
                ],
                [items.write(t, x) for items, x in zip(lists, outputs)],
            )

        lists = [
            tf.TensorArray(
                states[0].dtype,
                count,
                infer_shape=False,
                element_shape=(None, n),
            )
            for n in widths
        ]
        _, states, lists = tf.while_loop(
            lambda t, *_: t >= 0 if reverse else t < count,
            body,
            (
                count - 1 if reverse else 0,
                [tf.gather(state, self.order) for state in states],
                lists,
            ),
        )
        states = [tf.gather(state, self.rank) for state in states]
        return states, [items.concat() for items in lists]


class _Cell(CellMath):
    """A step in two parts: the matrix products, and all that follows them."""

    def __init__(self, call: RNNCall) -> None:
        super().__init__(call, tf.split, tf.concat)
        self.is_gru, self.stacked = call.spec.cell_type == "gru", []
        kernels = [call.kernel, call.recurrent_kernel]
        size = sum(kernel.shape.num_elements() for kernel in kernels)
        if size > _WEIGHTS_PER_STEP * min(call.inputs.shape[1] or 128, 128):
            return
        # With the bias as one more row, a step is one product, or a GRU's two.
        biases = tf.reshape(call.bias, (1 + self.is_gru, -1))
        if self.is_gru:
            pairs = zip(kernels, tf.split(biases, 2))
            self.stacked = [tf.concat(pair, 0) for pair in pairs]
        else:
            self.stacked = [tf.concat([*kernels, biases], 0)]

    def sums(self, x: Tensor, h: Tensor, ones: Tensor) -> Tensors:
        if not self.stacked:
            sums = [self.project(x), super()._recur(h)]
            return sums if self.is_gru else [sums[0] + sums[1]]
        rows = [[x, ones], [h, ones]] if self.is_gru else [[x, h, ones]]
        return [tf.concat(r, 1) @ w for r, w in zip(rows, self.stacked)]

    def finish(self, sums: Tensors, states: Tensors) -> Tensors:
        self.recurred = sums[1] if sums[1:] else 0
        return self.step(sums[0], states)

    def _recur(self, h: Tensor) -> Tensor:
        return self.recurred


class _PackedPasses(LoopPasses):
    """Saves each step's sums and states, if a gradient is to be expected."""

    def __init__(self, settings: RNNCall, saves: bool) -> None:
        super().__init__(settings)
        self.sum_count = 2 if settings.spec.cell_type == "gru" else 1
        count = 2 if settings.spec.cell_type == "simple" else 3
        self.saved_dtypes = (settings.spec.dtype,) * count * saves

    def forward(self, mask: Tensor, operands: Tensors) -> Tensors:
        call = self.settings.with_operands(mask, operands)
        cell, packing = _Cell(call), _Packing(mask, call)
        units, width = call.recurrent_kernel.shape
        saved = [width] * self.sum_count + [units] * len(call.states)
        saved = saved[: len(self.saved_dtypes)]

        def step(slices: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
            sums = cell.sums(slices[0], states[0], slices[1])
            new = cell.finish(sums, states)
            return new, [*[*sums, *states][: len(saved)], new[0]]

        inputs = tf.gather_nd(call.inputs, packing.inputs)
        ones = tf.ones_like(inputs[:, :1])
        widths = saved + [units] * call.spec.return_sequences
        states, kept = packing.scan(step, [inputs, ones], call.states, widths)
        if call.spec.return_sequences:
            y = tf.gather(tf.pad(kept[-1], [[1, 0], [0, 0]]), packing.outputs)
        else:
            y = tf.where(packing.outputs[:, -1:] > 0, states[0], 0)[:, None]
        return [y, *states, *kept[: len(saved)]]

    def backward(
        self, mask: Tensor, operands: Tensors, seeds: Tensors, outputs: Tensors
    ) -> Tensors:
        """Finds the states' gradients step by step, and the weights' after."""
        if not self.saved_dtypes:
            outputs = _PackedPasses(self.settings, True).forward(mask, operands)
        call = self.settings.with_operands(mask, operands)
        cell, packing = _Cell(call), _Packing(mask, call)
        (units, width), n = call.recurrent_kernel.shape, self.sum_count
        (dy, *d_states), saved = seeds, list(outputs[len(seeds) :])
        for tensor, size in zip(saved, [width] * n + [units] * 2):
            tensor.set_shape((None, size))
        count, sequences = len(saved), list(saved)
        if call.spec.return_sequences:
            # Adds up the gradients of an output that padding repeats.
            shape = [tf.shape(packing.inputs)[0] + 1, units]
            sums = tf.scatter_nd(packing.outputs[..., None], dy, shape)
            sequences.append(sums[1:])
        else:
            d_states[0] += tf.where(packing.outputs[:, -1:] > 0, dy[:, 0], 0)

        def step(slices: Tensors, seeds: Tensors) -> tuple[Tensors, Tensors]:
            dh = tf.add_n([seeds[0], *slices[count:]])
            found = pullback(
                lambda x: cell.finish(x[:n], x[n:]),
                slices[:count],
                [dh, *seeds[1:]],
            )
            dh = tf.matmul(
                found[n - 1], call.recurrent_kernel, transpose_b=True
            )
            return [dh + found[n], *found[n + 1 :]], found[:n]

        d_initial, d_sums = packing.scan(
            step, sequences, d_states, [width] * n, reverse=True
        )
        inputs = tf.gather_nd(call.inputs, packing.inputs)
        dx = tf.matmul(d_sums[0], call.kernel, transpose_b=True)
        biases = [tf.reduce_sum(d_sum, 0) for d_sum in d_sums]
        return [
            tf.scatter_nd(packing.inputs, dx, tf.shape(call.inputs, "int64")),
            tf.matmul(inputs, d_sums[0], transpose_a=True),
            tf.matmul(saved[n], d_sums[-1], transpose_a=True),
            tf.reshape(biases, tf.shape(call.bias)),
            *d_initial,
        ]
