"""Keeps the masks of a training step's predictions, for its metrics."""

from collections.abc import Callable
from typing import Any

import jax

from keras.src import tree
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common import mask_propagation
from keras.src.backend.common import set_keras_mask


def value_and_grad(loss_fn: Callable[..., Any]) -> Callable[..., Any]:
    """Is `jax.value_and_grad` for a function whose `aux[1]` is `y_pred`.

    A mask is an attribute of a tracer, which does not leave the transform.
    """
    if not mask_propagation.is_rnn_mask_propagation_enabled():
        return jax.value_and_grad(loss_fn, has_aux=True)

    def with_masks(*args: Any, **kwargs: Any) -> Any:
        loss, aux = loss_fn(*args, **kwargs)
        return loss, (aux, [get_keras_mask(y) for y in tree.flatten(aux[1])])

    def grad_fn(*args: Any, **kwargs: Any) -> Any:
        transformed = jax.value_and_grad(with_masks, has_aux=True)
        (loss, (aux, masks)), grads = transformed(*args, **kwargs)
        for y, mask in zip(tree.flatten(aux[1]), masks):
            if mask is not None:
                set_keras_mask(y, mask)
        return (loss, aux), grads

    return grad_fn
