"""Lets `fit` train the dropout of a graph that Keras 3.15 or older saved.

Those versions wrote a layer's default for `training` into each call of a graph,
and replaced it with the model's own when they ran. Now a call's value wins, so
the saved default would keep the layer in one mode for good.
"""

import inspect
from typing import Any

from keras.src.backend.common.recurrent import mask_propagation


def drop_default(layer: Any, kwargs: dict[str, Any]) -> None:
    """Removes `training` from a saved call, if it is the layer's default."""
    is_older = mask_propagation.of_loading_file() == mask_propagation.AS_KERAS_3
    if is_older and "training" in kwargs:
        parameter = inspect.signature(layer.call).parameters.get("training")
        if parameter and kwargs["training"] is parameter.default:
            del kwargs["training"]
