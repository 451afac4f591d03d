"""The setting that makes recurrent layers pass their masks on."""

import contextlib
import functools
import os
import re
import reprlib
import threading
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
from typing import Any

from keras.src.api_export import keras_export

# A layer that remembers the setting has this attribute set. In a file, the key
# stands beside the layer's "config", where any other Keras ignores it.
KEY = "propagates_masks"
# `KEY` also covers the layers inside. If they differ, this key stands beside it
# with the value of each, in the order of `values_in`.
_EACH = "propagates_masks_by_layer"
# A layer from an older Keras has one of these values instead of `True`. Neither
# version reversed the mask of a layer that runs backwards, and Keras 3 passed a
# mask on without applying it if the layer also got an initial state.
AS_KERAS_2, AS_KERAS_3 = 2, 3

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
    or loaded in another process. `load_weights()` brings the setting along, for
    each layer that had it. A model that Keras 3.15 or older saved passes its
    masks on as it did there, without the setting.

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


def value_for(version: object) -> int:
    """Returns what the layers of a file from that Keras get for `KEY`."""
    text = version.decode() if isinstance(version, bytes) else str(version)
    match = re.match(r"(\d{1,9})\.(\d{1,9})", text)
    if not match or (int(match[1]), int(match[2])) >= (3, 16):
        return False
    # Keras 3's previews were numbered 0.x.
    return AS_KERAS_2 if match[1] == "2" else AS_KERAS_3


@contextlib.contextmanager
def loading_file(version: object) -> Iterator[None]:
    """Makes new layers pass masks on, if the Keras that saved them did."""
    before, _scope.file = of_loading_file(), value_for(version)
    try:
        yield
    finally:
        _scope.file = before


def of_loading_file() -> int:
    return getattr(_scope, "file", False)


def remember(layer: Any, value: int = True) -> None:
    global _any_layer_remembers
    _any_layer_remembers = True
    setattr(layer, KEY, value)


def is_remembered_in(model: Any) -> bool:
    """Whether `model`, or a layer inside it, remembers the setting."""
    return _any_layer_remembers and any(
        [getattr(layer, KEY, False) for layer in model._flatten_layers()]
    )


def values_in(obj: Any) -> list[int]:
    """Says of each layer in `obj` that can pass masks on whether it does."""
    if not (_enabled or _any_layer_remembers):
        return []
    return [_enabled or getattr(layer, KEY) for layer in _layers_in(obj, set())]


def holds_throughout(obj: Any) -> bool:
    values = values_in(obj)
    return any(values) and all(values)


def restore(obj: Any, values: Sequence[int]) -> None:
    """Gives the layers in `obj` what `values_in` said of another such model."""
    layers = list(_layers_in(obj, set())) if any(values) else []
    # A layer may make its sublayers only in `build`. Its model asks again then.
    if len(layers) == len(values):
        for layer, value in zip(layers, values):
            if value:
                remember(layer, True if value == 1 else value)


def _layers_in(obj: Any, seen: set[int]) -> Iterator[Any]:
    """Follows the order of `weights`, which is the same in any copy."""
    if hasattr(obj, "_flatten_layers") and id(obj) not in seen:
        seen.add(id(obj))
        if hasattr(obj, KEY):
            yield obj
        for layer in obj._layers:
            yield from _layers_in(layer, seen)


def record_for(obj: Any) -> dict[str, Any]:
    """Returns what to save beside the config of `obj`, which may be nothing."""
    values = values_in(obj)
    if not any(values):
        return {}
    return {KEY: True} if set(values) == {True} else {KEY: True, _EACH: values}


def listed_in(entry: Mapping[str, Any]) -> list[int]:
    """Returns the value of each layer in a saved entry, if they differ."""
    values = entry.get(_EACH, [])
    if not isinstance(values, list) or not all(
        isinstance(v, bool) or v in (AS_KERAS_2, AS_KERAS_3) for v in values
    ):
        raise ValueError(
            f"'{_EACH}' must be a list of true and false, or 2 or 3. "
            f"Received: {reprlib.repr(values)}"
        )
    return values


def recorded_in(entry: Mapping[str, Any]) -> dict[str, int]:
    """Returns the saved value of a layer that can pass masks on."""
    value = entry.get(KEY) is True and (listed_in(entry) or [True])[0]
    return {KEY: value} if value else {}


def loading(entry: Mapping[str, Any]) -> contextlib.AbstractContextManager:
    """Returns the scope in which to make the object of a saved entry."""
    return scope(entry.get(KEY) is True and not listed_in(entry))


@contextlib.contextmanager
def scope(is_on: int) -> Iterator[None]:
    """Marks this thread as working for a model that remembers the setting.

    The layers that are made inside it remember the setting too, and the losses
    and metrics that are computed inside it apply the masks of steps.
    """
    before, _scope.is_on = in_scope(), is_on
    try:
        yield
    finally:
        _scope.is_on = before


def in_scope() -> int:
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


def kept_in_clone(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that clones a model, one layer at a time."""

    @functools.wraps(function)
    def wrapper(model: Any, clone_function: Any, *args: Any, **kw: Any) -> Any:
        if not any(values_in(model)):
            return function(model, clone_function, *args, **kw)
        clones = []

        def clone_layer(layer: Any) -> Any:
            with scope(holds_throughout(layer)):
                clones.append((clone_function(layer), values_in(layer)))
            restore(*clones[-1])
            return clones[-1][0]

        with scope(holds_throughout(model)):
            result = function(model, clone_layer, *args, **kw)
        for clone, values in clones:
            restore(clone, values)
        return result

    return wrapper
