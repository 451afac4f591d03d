"""The calls that `benchmarks.host` times, in the process of one Keras."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import keras
from keras.src.backend.torch import rnn

_kernel_runs = 0


class _NullKernel(torch.autograd.Function):
    """Has the results and gradients of torch's RNN op, but computes nothing."""

    @staticmethod
    def forward(ctx: Any, count: int, x: Any, *rest: Any) -> Any:
        global _kernel_runs
        _kernel_runs += 1
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, *rest)
        directions, _, units = rest[0].shape
        outputs = x.new_empty((*x.shape[:2], directions * units))
        return outputs, *map(torch.empty_like, rest[:count])

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> Any:
        pairs = zip(ctx.saved_tensors, ctx.needs_input_grad[1:])
        return None, *[torch.empty_like(x) if on else None for x, on in pairs]


def _null_op(x: Any, states: Any, weights: Any, *flags: Any) -> Any:
    states = [states] if torch.is_tensor(states) else states
    return _NullKernel.apply(len(states), x, *states, *weights)


def pretend_gpu() -> None:
    """Makes this Keras take the CPU for a GPU, with a cuDNN that is free."""
    # Both builds compare a tensor's device with this string. Editing it adds
    # no cost to a call, as a mock would.
    exec(inspect.getsource(rnn).replace('"cuda"', '"cpu"'), vars(rnn))
    vars(rnn)["_is_cuda_cudnn_available"] = lambda: True
    vars(torch._VF).update(lstm=_null_op, gru=_null_op)


@functools.cache
def _step(name: str, options: Any, steps: int, mode: str) -> Any:
    torch.set_num_threads(1)
    kind = getattr(keras.layers, name.removeprefix("Bidirectional "))
    layer = kind(**dict(options))
    if name.startswith("Bidirectional"):
        layer = keras.layers.Bidirectional(layer)
    training = mode != "inference"
    x = torch.ones(2, steps, 4, requires_grad=mode == "inner layer")
    seed = torch.ones_like(layer(x))
    sources = [weight.value for weight in layer.trainable_weights]
    sources += [x] if x.requires_grad else []

    def step() -> None:
        with torch.set_grad_enabled(training):
            y = layer(x, training=training)
        if training:
            torch.autograd.grad(y, sources, seed)

    return step


def microseconds(calls: int, *case: Any) -> float:
    step: Callable[[], None] = _step(*case)
    start = time.thread_time()
    for _ in range(calls):
        step()
    return 1e6 * (time.thread_time() - start) / calls


class _Launches(TorchDispatchMode):
    """Counts the ops that would each start a kernel on a GPU.

    A layer keeps nothing between calls under such a mode, so this build's count
    is that of its first call, which is the highest.
    """

    count = 0

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_free = op.is_view or "empty" in op.name() or "view" in op.name()
        # On a GPU, this copies transposed tensors one at a time.
        is_many = "foreach" in op.name()
        self.count += len(args[0]) if is_many else not is_free
        return op(*args, **(kwargs or {}))


def launches(*case: Any) -> int:
    step, before = _step(*case), _kernel_runs
    with _Launches() as mode:
        step()
    if _kernel_runs != before + 1:
        raise RuntimeError(f"{case} did not run the kernel exactly once.")
    return mode.count
