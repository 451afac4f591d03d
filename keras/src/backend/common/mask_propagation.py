"""The setting that makes recurrent layers pass their masks on."""

import os

from keras.src.api_export import keras_export

_VARIABLE = "KERAS_RNN_MASK_PROPAGATION"
_value = os.environ.get(_VARIABLE, "").strip().lower()
if _value not in ("", "0", "false", "1", "true"):
    raise ValueError(
        f"{_VARIABLE} must be 0, 1, false or true. Received: {_value!r}"
    )
# Not in `global_state`, which is per thread and reset by `clear_session`.
_enabled = _value in ("1", "true")


@keras_export("keras.config.enable_rnn_mask_propagation")
def enable_rnn_mask_propagation() -> None:
    """Makes recurrent layers pass their mask on, so that padding is ignored.

    By default a mask ends at the first `RNN`, `Bidirectional` or
    `TimeDistributed` layer, so later layers, losses and metrics read padding
    as data. With this setting they get the mask, a layer keeps its mask
    beside an `initial_state`, and the `CTC` loss skips masked steps.

    The setting holds for all threads, and is off unless the environment
    variable `KERAS_RNN_MASK_PROPAGATION` is `1`. It is not saved with a model,
    and does not change a function that is already traced, so call this before
    you build or load the model. The IoU, F-score and R2 metrics, and metrics
    with their own `update_state()`, take no mask.

    Example:

    ```python
    keras.config.enable_rnn_mask_propagation()
    model = keras.Sequential([
        keras.layers.Embedding(100, 8, mask_zero=True),
        keras.layers.LSTM(8, return_sequences=True),
        keras.layers.LSTM(8),
    ])
    model(np.array([[1, 2, 3, 0, 0]]))  # The same as for [[1, 2, 3]].
    ```
    """
    global _enabled
    _enabled = True


@keras_export("keras.config.disable_rnn_mask_propagation")
def disable_rnn_mask_propagation() -> None:
    """Makes a mask end at the first recurrent layer, which is the default."""
    global _enabled
    _enabled = False


@keras_export("keras.config.is_rnn_mask_propagation_enabled")
def is_rnn_mask_propagation_enabled() -> bool:
    """Returns whether recurrent layers pass their mask on."""
    return _enabled
