"""The setting that makes recurrent layers pass their masks on."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from typing import Any

from keras.src.api_export import keras_export

# A layer that remembers the setting has this attribute set. In a file, the key
# stands beside the layer's "config", where any other Keras ignores it.
KEY = "propagates_masks"

_VARIABLE = "KERAS_RNN_MASK_PROPAGATION"
_value = os.environ.get(_VARIABLE, "").strip().lower()
if _value not in ("", "0", "false", "1", "true"):
    raise ValueError(
        f"{_VARIABLE} must be 0, 1, false or true. Received: {_value!r}"
    )
# `global_state` will not do: it is per thread, and `clear_session` resets it.
_enabled = _value in ("1", "true")
# While this is false, no model needs to be searched for such a layer.
_any_layer_remembers = False
_scope = threading.local()


@keras_export("keras.config.enable_rnn_mask_propagation")
def enable_rnn_mask_propagation() -> None:
    """Makes recurrent layers pass their mask on, so that padding is ignored.

    By default a mask ends at the first `RNN`, `Bidirectional` or
    `TimeDistributed` layer, so later layers, losses and metrics read padding
    as data. With this setting they get the mask, and the `CTC` loss skips
    masked steps. Also, `lstm(x, initial_state=state)` then applies the mask of
    `x`, which it ignores by default.

    The setting holds for all threads, and is off unless the environment
    variable `KERAS_RNN_MASK_PROPAGATION` is `1`. Call this before you build or
    load the model, since it does not change a function that is already traced.

    A model that is built or saved with the setting on remembers it. It keeps
    passing its masks on after the setting is turned off, and when it is cloned
    or loaded in another process.

    The IoU, F-score and R2 metrics, and metrics with their own
    `update_state()`, take no mask.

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
    """Makes a mask end at the first recurrent layer, which is the default.

    A model that was built with mask propagation on keeps it.
    """
    global _enabled
    _enabled = False


@keras_export("keras.config.is_rnn_mask_propagation_enabled")
def is_rnn_mask_propagation_enabled() -> bool:
    """Returns whether recurrent layers pass their mask on."""
    return _enabled


def remember(layer: Any) -> None:
    global _any_layer_remembers
    _any_layer_remembers = True
    setattr(layer, KEY, True)


def is_remembered_in(model: Any) -> bool:
    """Whether `model`, or a layer inside it, remembers the setting."""
    return _any_layer_remembers and any(
        [getattr(layer, KEY, False) for layer in model._flatten_layers()]
    )


def record_for(obj: Any) -> dict[str, bool]:
    """Returns what to save beside the config of `obj`, which may be nothing."""
    if not (_enabled or _any_layer_remembers):
        return {}
    layers = obj._flatten_layers() if hasattr(obj, "_flatten_layers") else []
    values = [getattr(layer, KEY) for layer in layers if hasattr(layer, KEY)]
    return {KEY: True} if any(values) or (values and _enabled) else {}


def recorded_in(entry: Mapping[str, Any]) -> dict[str, bool]:
    return {KEY: True} if entry.get(KEY) is True else {}


@contextlib.contextmanager
def scope(is_on: object) -> Iterator[None]:
    """Marks this thread as working for a model that remembers the setting.

    The layers that are made inside it remember the setting too, and the losses
    and metrics that are computed inside it apply the masks of steps.
    """
    before, _scope.is_on = in_scope(), bool(is_on)
    try:
        yield
    finally:
        _scope.is_on = before


def in_scope() -> bool:
    return getattr(_scope, "is_on", False)


def in_scope_of_model(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function whose first argument is the model to work for."""

    @functools.wraps(function)
    def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _enabled or not is_remembered_in(model):
            return function(model, *args, **kwargs)
        with scope(True):
            return function(model, *args, **kwargs)

    return wrapper
