"""What `keras.config.enable_rnn_mask_propagation()` changes in a layer."""

from typing import Any

from keras.src import ops
from keras.src import tree
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common.mask_propagation import (
    is_rnn_mask_propagation_enabled,
)
from keras.src.layers.layer import Layer

Tensor = Any


class MaskPassingLayer(Layer):
    """A layer whose `supports_masking`, while `None`, follows the setting."""

    @property
    def supports_masking(self) -> bool:
        if self._supports_masking is None:
            return is_rnn_mask_propagation_enabled()
        return self._supports_masking

    @supports_masking.setter
    def supports_masking(self, value: bool | None) -> None:
        self._supports_masking = value

    def _set_mask_metadata(
        self, inputs: Tensor, outputs: Tensor, previous_mask: Tensor
    ) -> None:
        mask = previous_mask
        if is_rnn_mask_propagation_enabled() and hasattr(mask, "shape"):
            mask = self._align_mask(mask, tree.flatten(outputs)[0])
        super()._set_mask_metadata(inputs, outputs, mask)

    def _align_mask(self, mask: Tensor, output: Tensor) -> Tensor:
        leader = getattr(self, "forward_layer", self)
        if getattr(leader, "go_backwards", False) and self.return_sequences:
            # The outputs come in the order in which the steps were read.
            mask = ops.flip(mask, axis=1)
        # `TimeDistributed(LSTM(...))` turns each masked sequence into a step.
        consumed = range(max(len(output.shape) - 1, 2), len(mask.shape))
        return ops.any(mask, axis=tuple(consumed)) if consumed else mask


def mask_beside_state(sequences: Tensor, mask: Tensor) -> Tensor:
    """Returns the mask that `Layer.__call__` omits beside a second tensor."""
    if mask is None and is_rnn_mask_propagation_enabled():
        return get_keras_mask(sequences)
    return mask
