"""Explains that a recurrent layer takes no ragged tensor."""

from keras.src.backend.common import cudnn
from keras.src.layers.layer import Layer


def reject_ragged(layer: Layer, sequences: object) -> None:
    # A subclass's own `call` may do the padding.
    if hasattr(sequences, "row_splits") and _has_stock_call(layer):
        raise ValueError(
            f"{cudnn.label(layer)} received a ragged tensor, and needs rows "
            "of equal length. Pad it with `x.to_tensor()`, and mask the "
            "padding with `Embedding(mask_zero=True)`, a `Masking` layer or "
            "`mask=tf.sequence_mask(x.row_lengths())`."
        )


def _has_stock_call(layer: Layer) -> bool:
    return type(layer).call.__module__.startswith("keras.src.layers.rnn.")
