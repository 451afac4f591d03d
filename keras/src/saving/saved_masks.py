"""Keeps each layer's mask propagation with its weights.

The record is an HDF5 attribute, or Orbax's custom metadata, which any other
Keras ignores. Loading never makes a layer forget.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from keras.src.backend.common.recurrent import mask_propagation
from keras.src.backend.common.recurrent.mask_propagation import KEY
from keras.src.utils.module_utils import ocp


def loading_archive(read: Callable[[str], Any]) -> Any:
    """Returns the scope in which to rebuild the model of a `.keras` file."""
    try:
        version = json.loads(read("metadata.json"))["keras_version"]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        # Loading has never needed this member.
        version = None
    return mask_propagation.loading_file(version)


def save(saveable: Any, store: Any) -> None:
    """Marks the entry that `store` has just made for `saveable`."""
    if _passes_masks_on(saveable):
        group = store._h5_entry_group
        group.attrs[KEY] = mask_propagation.values_in(saveable)[0]
        if hasattr(store, "sharding_config"):
            # The map would otherwise list only the entries that hold weights.
            shards = store.sharding_config["weight_map"]
            shards.setdefault(group.name, store.current_shard_path.name)


def load(saveable: Any, store: Any) -> None:
    attributes = getattr(store._h5_entry_group, "attrs", {})
    if hasattr(saveable, KEY) and KEY in attributes:
        value = np.ravel(attributes[KEY])[0].item()
        mask_propagation.remember(saveable, value)


def save_legacy(layer: Any, group: Any) -> None:
    """Lists the layers inside too, since they have no groups in this format."""
    if any(values := mask_propagation.values_in(layer)):
        group.attrs[KEY] = values


def load_legacy(layer: Any, group: Any) -> None:
    mask_propagation.restore(layer, np.ravel(group.attrs.get(KEY, [])).tolist())


def orbax_options(model: Any) -> dict[str, Any]:
    """Lists layers by path, which is how Orbax's weights are matched too."""
    paths = [x.path for x in model._flatten_layers() if _passes_masks_on(x)]
    return {"custom_metadata": {KEY: paths}} if paths else {}


def load_orbax(model: Any, path: str) -> None:
    metadata = ocp.pytree_metadata(path, checkpointable_name="pytree")
    record = metadata.custom_metadata
    paths = record.get(KEY, []) if isinstance(record, dict) else []
    for layer in model._flatten_layers():
        if hasattr(layer, KEY) and layer.path in paths:
            mask_propagation.remember(layer, getattr(layer, KEY) or True)


def _passes_masks_on(layer: Any) -> bool:
    return hasattr(layer, KEY) and any(mask_propagation.values_in(layer)[:1])


def retracing(load_weights: Callable[..., Any]) -> Callable[..., Any]:
    """Replaces the model's traced steps, if loading changes what they do."""

    @functools.wraps(load_weights)
    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        before = sum(mask_propagation.values_in(model))
        result = load_weights(model, *args, **kwargs)
        if sum(mask_propagation.values_in(model)) != before:
            for layer in model._flatten_layers():
                for step in ("train", "test", "predict"):
                    # A callback may load weights while `fit` needs its step.
                    if getattr(layer, f"{step}_function", None) is not None:
                        getattr(layer, f"make_{step}_function")(force=True)
        return result

    return wrapper
