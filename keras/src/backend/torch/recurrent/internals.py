"""Every private part of torch that the recurrent layers use.

If one is gone or has changed, `API.blockers` says so and the layers run the
generic loop. No other module may name a private part of torch.
"""

import contextlib
from typing import Any

import torch

from keras.src.backend.common.recurrent.private_api import PrivateApi

API = PrivateApi(
    f"PyTorch {torch.__version__}", "Install a PyTorch from 2.5 to 2.16."
)


def _zeros(*shape: int) -> torch.Tensor:
    # In `float64`, a trial does not reach oneDNN, which would start threads.
    return torch.zeros(shape, dtype=torch.float64, device="cpu")


def _find_op(name: str, gates: int) -> None:
    x = _zeros(1, 1, 1)
    weights = [_zeros(gates, 1)] * 2 + [_zeros(gates)] * 2
    arguments = (x, [x, x] if name == "lstm" else x, weights, True, 1, 0.0)
    API.find(f"torch._VF.{name}", lambda op: op(*arguments, *[False] * 3))


_find_op("lstm", 4)
_find_op("gru", 3)
_find_op("rnn_tanh", 1)
_find_op("rnn_relu", 1)


def rnn_op(name: str) -> Any:
    """Looks the op up on each call, because Keras's tests replace it."""
    return getattr(torch._VF, name)


API.find("torch.autograd.forward_ad._current_level", lambda level: level >= 0)


def is_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


copy_each = API.find(
    "torch._foreach_copy_", lambda function: function([_zeros()], [_zeros()])
)
is_under_functorch = API.find(
    "torch._C._are_functorch_transforms_active", lambda function: function()
)
is_legacy_batched = API.find(
    "torch._C._functorch.is_legacy_batchedtensor",
    lambda function: function(_zeros()),
)
dispatch_modes = API.find(
    "torch.utils._python_dispatch._get_current_dispatch_mode_stack",
    lambda function: list(function()),
)
# The hooks that watch every module. torch updates these dictionaries in place.
GLOBAL_HOOKS = [
    API.find(f"torch.nn.modules.module._global_{kind}_hooks", len)
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


class _Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x


def bare_apply(function: Any) -> Any:
    """Returns `function.apply`, less the time it spends on `torch.func`."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


API.works("Function.apply", lambda: bare_apply(_Identity)(_zeros()))


def _ask_outside_backward(function: Any) -> None:
    # It works only in a backward pass, and starting one would start threads.
    with contextlib.suppress(RuntimeError):
        function(None)


will_run = API.find("torch._C._will_engine_execute_node", _ask_outside_backward)


def _enter(context: Any) -> None:
    with context():
        pass


def _write_gradient(op: Any) -> None:
    op(_zeros(), _zeros(), grad_input=_zeros())


# In this context, ops skip even the bookkeeping that `no_grad` leaves on.
without_autograd = API.find(
    "torch._C._AutoDispatchBelowADInplaceOrView", _enter
)
tanh_backward = API.find(
    "torch.ops.aten.tanh_backward.grad_input", _write_gradient
)
sigmoid_backward = API.find(
    "torch.ops.aten.sigmoid_backward.grad_input", _write_gradient
)
