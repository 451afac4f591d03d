"""One call of torch's RNN op on a GPU, with gradients of any order.

A small layer's GPU waits for the host, so each op and each autograd node that
is saved here speeds up the whole call. One node stands before the op for the
weights, and lays them out. Another stands there for the inputs and states, if
they have gradients. cuDNN has only a first gradient. So in a backward pass that
needs more, hooks hand the gradients of the op's results ("seeds") to those
nodes instead of the op, and the nodes differentiate the loop.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import STATE_COUNTS
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.torch.recurrent import flat_weights
from keras.src.backend.torch.recurrent import internals
from keras.src.backend.torch.recurrent import native
from keras.src.backend.torch.recurrent import second_order
from keras.src.backend.torch.recurrent.loop import run_loop


def had_kernel(spec: Spec) -> bool:
    """Whether Keras 3.16 gives this call to cuDNN too.

    If not, the caller may rely on what the loop gave: outputs that it may
    change in place, and gradients that are contiguous.
    """
    return spec.stock_has_kernel and not spec.masked


def run(
    spec: Spec, inputs: Tensor, states: list[Tensor], weights: list[Tensor]
) -> Sequence[Tensor]:
    """Returns the sequence and the final states, for one direction or both.

    The states have an axis for directions, and `weights` has three for each.
    """
    tensors, nodes = [inputs, *states], []
    operands = tensors + weights
    # With two nodes, a pass that wants only the inputs' gradients spares cuDNN
    # the work on those of the weights.
    if _has_gradient(weights):
        flat = _lay_out(spec, operands, *weights)
        nodes.append(flat[0].grad_fn)
    else:
        flat = flat_weights.flatten(spec, weights)
    if _has_gradient(tensors):
        passed = _pass_on(spec, operands, *tensors)
        nodes.append(next(x.grad_fn for x in passed if x is not None))
        tensors = [x if y is None else y for x, y in zip(tensors, passed)]
    results = native.call_op(spec, tensors[0], tensors[1:], flat, True)
    if nodes:
        output = 0 if spec.return_sequences else 1
        for i in range(len(tensors)) if spec.reads_states else [output]:
            hook = functools.partial(_divert, nodes, i, results[i].output_nr)
            results[i].grad_fn.register_prehook(hook)
    return results


def _has_gradient(tensors: list[Tensor]) -> bool:
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def _divert(nodes: list[Any], result: int, place: int, seeds: Any) -> Any:
    if seeds[place] is None or not second_order.needs_loop(seeds[place]):
        return None
    # A node that does not run in this pass would keep the seed for the next.
    for node in filter(internals.will_run, nodes):
        node.seeds[result] = seeds[place]
    return (*seeds[:place], None, *seeds[place + 1 :])


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, operands: Any, *weights: Tensor) -> Any:
        _remember(ctx, spec, operands)
        return tuple(flat_weights.flatten(spec, weights))

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        found: list[Tensor] = [None] * (len(given) // 4 * 3)
        if given[0] is not None:
            found = flat_weights.unflatten(ctx.spec, given)
            if not had_kernel(ctx.spec):
                found = [gradient.contiguous() for gradient in found]
        return _gradients(ctx, found, 1 + STATE_COUNTS[ctx.spec.cell_type])


class _InputsAndStates(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, operands: Any, *tensors: Tensor) -> Any:
        _remember(ctx, spec, operands)
        return tuple([x.detach() if x.requires_grad else None for x in tensors])

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        return _gradients(ctx, list(given), 0)


_lay_out = internals.bare_apply(_Weights)
_pass_on = internals.bare_apply(_InputsAndStates)


def _remember(ctx: Any, spec: Spec, operands: list[Tensor]) -> None:
    ctx.spec, ctx.seeds = spec, {}
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*operands)


def _gradients(ctx: Any, from_op: list[Tensor], first: int) -> Any:
    """Adds the loop's share, for a node whose operands start at `first`."""
    needed = ctx.needs_input_grad[2:]
    if ctx.seeds:
        operands, count = (
            ctx.saved_tensors,
            1 + STATE_COUNTS[ctx.spec.cell_type],
        )
        wanted = [False] * len(operands)
        wanted[first : first + len(needed)] = needed
        seeds = [ctx.seeds.pop(i, None) for i in range(count)]
        on_loop = functools.partial(_on_loop, ctx.spec, count)
        more = second_order.pull(on_loop, operands, wanted, seeds)[first:]
        from_op = [_sum(*pair) for pair in zip(from_op, more)]
    return None, None, *[x if on else None for x, on in zip(from_op, needed)]


def _sum(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


def _on_loop(spec: Spec, count: int, operands: list[Tensor]) -> list[Tensor]:
    """Computes what the op does, with ordinary ops."""
    inputs, *states = operands[:count]
    sequences, finals = [], []
    for i, start in enumerate(range(count, len(operands), 3)):
        own = spec._replace(go_backwards=i == 1, return_sequences=True)
        weights, first = operands[start : start + 3], [x[i] for x in states]
        _, sequence, final = run_loop(
            RNNCall(own).with_operands(None, [inputs, *weights, *first])
        )
        sequences.append(sequence.flip(1) if i else sequence)
        finals.append(final)
    return [torch.cat(sequences, 2), *map(torch.stack, zip(*finals))]
