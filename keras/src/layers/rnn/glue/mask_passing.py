"""What `keras.config.enable_rnn_mask_propagation()` changes in a layer."""

from typing import Any

from keras.src import ops
from keras.src import tree
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.layers.layer import Layer

Tensor = Any


class MaskPassingLayer(Layer):
    """A layer whose `supports_masking`, while `None`, follows the setting."""

    # Whether the layer was built with the setting on, or saved with it on.
    propagates_masks: int = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        value = mask_propagation.in_scope()
        if value := value or mask_propagation.of_loading_file():
            mask_propagation.remember(self, value)

    def _post_build(self) -> None:
        super()._post_build()
        if mask_propagation.is_rnn_mask_propagation_enabled():
            mask_propagation.remember(self)

    @property
    def supports_masking(self) -> bool:
        if self._supports_masking is None:
            return bool(_propagates(self))
        return self._supports_masking

    @supports_masking.setter
    def supports_masking(self, value: bool | None) -> None:
        self._supports_masking = value

    def _set_mask_metadata(
        self, inputs: Tensor, outputs: Tensor, previous_mask: Tensor
    ) -> None:
        mask = previous_mask
        if _propagates(self) and hasattr(mask, "shape"):
            mask = self._align_mask(mask, tree.flatten(outputs)[0])
        super()._set_mask_metadata(inputs, outputs, mask)

    def _align_mask(self, mask: Tensor, output: Tensor) -> Tensor:
        leader = getattr(self, "forward_layer", self)
        is_backward = getattr(leader, "go_backwards", False)
        if is_backward and self.return_sequences and _propagates(self) is True:
            # The outputs come in the order in which the steps were read.
            mask = ops.flip(mask, axis=1)
        # `TimeDistributed(LSTM(...))` turns each masked sequence into a step.
        consumed = range(max(len(output.shape) - 1, 2), len(mask.shape))
        return ops.any(mask, axis=tuple(consumed)) if consumed else mask


def mask_beside_state(layer: Any, sequences: Tensor, mask: Tensor) -> Tensor:
    """Finds the mask, which `Layer.__call__` omits if a state is passed too."""
    applies = _propagates(layer) not in (False, mask_propagation.AS_KERAS_3)
    if mask is None and applies:
        return get_keras_mask(sequences)
    return mask


def _propagates(layer: MaskPassingLayer) -> int:
    is_on = mask_propagation.is_rnn_mask_propagation_enabled()
    return is_on or layer.propagates_masks
