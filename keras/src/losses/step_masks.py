"""Applies the masks that recurrent layers pass on to losses and metrics.

Nothing here acts unless `keras.config.enable_rnn_mask_propagation()` is on,
or the model that is being trained or evaluated remembers it.
"""

import warnings
from typing import Any

from keras.src import ops
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common import set_keras_mask
from keras.src.backend.common.recurrent import mask_propagation

Tensor = Any


def _is_step_mask(mask: Tensor) -> bool:
    if mask is None:
        return False
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    return bool(is_on or mask_propagation.in_scope()) and len(mask.shape) == 2


def keep_steps(y_true: Tensor, y_pred: Tensor, mask: Tensor) -> Tensor:
    """Returns `y_true`, and puts back the mask that a cast took off `y_pred`.

    If the predictions have shape `(batch, steps, 1)` and the targets lack that
    last axis, it is added. Keras would instead remove it from the predictions,
    and then average over the steps before any mask is applied.
    """
    if not _is_step_mask(mask):
        return y_true
    set_keras_mask(y_pred, mask)
    shape = tuple(y_pred.shape)
    if shape[2:] == (1,) and len(getattr(y_true, "shape", ())) == 2:
        return ops.expand_dims(y_true, -1)
    return y_true


def usable_mask(name: str, values: Tensor, mask: Tensor) -> Tensor:
    """Returns `mask`, or `None` if `values` has no steps left to weight."""
    if not _is_step_mask(mask):
        return mask
    steps = tuple(values.shape)[1:2]
    if steps and (steps != (1,) or mask.shape[1] == 1):
        return mask
    if get_keras_mask(values) is None:
        warnings.warn(
            f"'{name}' returns no value for each step, so the mask of its "
            "predictions cannot be applied and it may read padding. Return "
            "shape (batch, steps), or ignore the padding inside it.",
            stacklevel=2,
        )
    return None


def unread_mask(metric: Any, y_pred: Tensor) -> Tensor:
    """Returns the mask for a metric that takes step weights, but no mask."""
    mask = get_keras_mask(y_pred)
    if not _is_step_mask(mask) or len(y_pred.shape) > 3:
        return None
    update = type(metric).update_state
    is_count = update.__module__ == "keras.src.metrics.confusion_metrics"
    is_rmse = update.__qualname__ == "RootMeanSquaredError.update_state"
    return mask if is_count or is_rmse else None


def masked_ctc(
    y_true: Tensor, y_pred: Tensor, label_length: Tensor, mask_index: int
) -> Tensor | None:
    """Returns the CTC loss of the unmasked steps, or `None` without a mask."""
    mask = get_keras_mask(y_pred)
    if not _is_step_mask(mask):
        return None
    mask = ops.cast(mask, "bool")
    # `ctc_loss` takes lengths, so each row's valid steps move to its front.
    steps = ops.shape(mask)[1]
    position = ops.expand_dims(ops.arange(steps, dtype="int32"), 0)
    order = ops.argsort(ops.where(mask, position, position + steps), axis=1)
    y_pred = ops.take_along_axis(y_pred, ops.expand_dims(order, -1), axis=1)
    lengths = ops.sum(ops.cast(mask, "int32"), axis=1)
    loss = ops.ctc_loss(y_true, y_pred, label_length, lengths, mask_index)
    # A row that is all padding does not count.
    has_steps = lengths > 0
    loss = ops.where(has_steps, loss, 0)
    set_keras_mask(loss, has_steps)
    return loss
