"""Calls `torch._VF.lstm` and `torch._VF.gru` the way cuDNN wants."""

from collections.abc import Callable
from typing import Any

import torch

from keras.src.backend.common.rnn_call import Tensor


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.device.type == "cuda"


def lstm(inputs: Tensor, states: Any, params: list[Tensor], *rest: Any) -> Any:
    def op(x: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> Any:
        return torch._VF.lstm(x, (h, c), weights, *rest)

    return run(op, [inputs, *states], params)


def gru(inputs: Tensor, state: Tensor, params: list[Tensor], *rest: Any) -> Any:
    def op(x: Tensor, h: Tensor, *weights: Tensor) -> Any:
        return torch._VF.gru(x, h, weights, *rest)

    return run(op, [inputs, state], params)


def run(
    op: Callable[..., Any], tensors: list[Tensor], params: list[Tensor]
) -> Any:
    if not is_on_gpu(tensors[0]):
        return op(*tensors, *params)
    operands = [*tensors, *_in_one_buffer(params)]
    outputs = op(*operands)
    if not outputs[0].requires_grad:
        return outputs
    return _SecondOrderGradient.apply(op, len(outputs), *outputs, *operands)


def _in_one_buffer(params: list[Tensor]) -> list[Tensor]:
    """Views of a buffer in cuDNN's layout: all matrices, then all biases.

    With anything else torch warns, and makes this copy itself.
    """
    order = sorted(range(len(params)), key=lambda i: -params[i].ndim)
    buffer = torch.cat([params[i].reshape(-1) for i in order])
    parts = dict(zip(order, buffer.split([params[i].numel() for i in order])))
    return [parts[i].view(param.shape) for i, param in enumerate(params)]


class _SecondOrderGradient(torch.autograd.Function):
    """Passes cuDNN's outputs on, and their gradients back to cuDNN.

    cuDNN's gradient has no gradient. So under `create_graph=True` this runs
    the op again without cuDNN, and differentiates that.
    """

    @staticmethod
    def forward(ctx: Any, op: Any, count: int, *tensors: Tensor) -> Any:
        ctx.op = op
        ctx.save_for_backward(*tensors[count:])
        return tuple(output.detach() for output in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        needed = ctx.needs_input_grad[2 + len(gradients) :]
        if not torch.is_grad_enabled():
            return None, None, *gradients, *[None] * len(needed)
        # Aliases, so that operands which depend on each other count once.
        operands = [tensor.view_as(tensor) for tensor in ctx.saved_tensors]
        # Not `cudnn.flags`, which fails once `fp32_precision` has been set.
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False
        try:
            outputs = ctx.op(*operands)
        finally:
            torch.backends.cudnn.enabled = was_enabled
        sources = [x for x, wanted in zip(operands, needed) if wanted]
        found = iter(
            torch.autograd.grad(outputs, sources, gradients, create_graph=True)
        )
        results = [next(found) if wanted else None for wanted in needed]
        return None, None, *[None] * len(gradients), *results
