"""Keeps the masks of a training step's predictions, for its metrics."""

from collections.abc import Callable
from typing import Any

import jax

from keras.src import tree
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common import set_keras_mask
from keras.src.backend.common.recurrent import mask_propagation


def value_and_grad(model: Any) -> Callable[..., Any]:
    """Returns `jax.value_and_grad` of the model's `compute_loss_and_updates`.

    A mask is an attribute of a tracer, and the tracer does not leave the
    transform. So the masks of the predictions, `aux[1]`, are returned as values
    and attached again outside.
    """
    loss_fn = model.compute_loss_and_updates
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    if not (is_on or mask_propagation.is_remembered_in(model)):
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
