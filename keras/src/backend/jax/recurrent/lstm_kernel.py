"""The forward and the backward pass of JAX's LSTM kernel."""

from typing import Any

import jax

from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.jax.recurrent import internals
from keras.src.backend.jax.recurrent import old_lowering

_FULL_PRECISION = ("float32", "highest", "F32_F32_F32")
# These presets split each number into parts, to be more exact than TF32.
_SPLIT_PRESETS = ("_X3", "_X6", "_X9")


def forward(*operands: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Takes `x, h, c, weights, lengths`. Gives `[y, h, c]` and what to save."""
    if internals.has_old_lowering():
        primitive = old_lowering.primitives().forward
    else:
        primitive = internals.kernel().rnn_fwd_p
    y, h, c, reserve = primitive.bind(*operands, **_parameters(*operands))
    return [y, h, c], [y, reserve]


def backward(operands: Any, saved: Any, cotangents: Any) -> list[Tensor]:
    """The gradients of `x, h, c, weights`."""
    y, reserve = saved
    if internals.has_old_lowering():
        primitive = old_lowering.primitives().backward
    else:
        primitive = internals.kernel().rnn_bwd_p
        reserve = _for_one_use(reserve, cotangents)
    arguments = (*cotangents, *operands[:4], y, reserve, operands[4])
    return primitive.bind(*arguments, **_parameters(*operands))


def _for_one_use(reserve: Tensor, cotangents: Any) -> Tensor:
    """A reserve that the kernel may overwrite, as it does without telling XLA.

    Writing the first element back makes XLA copy the buffer, but only if a
    second backward pass needs it too. The barrier keeps XLA from dropping the
    write, or sharing it between passes.
    """
    first, _ = jax.lax.optimization_barrier((reserve[:1], cotangents))
    return jax.lax.dynamic_update_slice(reserve, first, (0,))


def _parameters(x: Tensor, h: Tensor, *_: Tensor) -> dict[str, Any]:
    # JAX's own check of the precision ignores presets such as "F32_F32_F32".
    precision = jax.config.jax_default_matmul_precision or ""
    is_full = precision in _FULL_PRECISION or precision.endswith(_SPLIT_PRESETS)
    return {
        "input_size": x.shape[-1],
        "hidden_size": h.shape[-1],
        "num_layers": 1,
        "dropout": 0.0,
        "bidirectional": h.shape[0] == 2,
        "cudnn_allow_tf32": not is_full,
    }
