"""Sends each mask in a rebuilt model where Keras 2 sent it.

A mask becomes an argument of the call that uses it. It is then part of the
graph, so it also holds in a Keras 3 that passes no masks on.
"""

import functools
from typing import Any

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import tree
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common import set_keras_mask
from keras.src.layers.merging.base_merge import Merge
from keras.src.legacy.saving import keras2_layers
from keras.src.ops.function import Function
from keras.src.ops.function import _build_map

_SKIP_MASKED_VALUES = (layers.Multiply, layers.Maximum, layers.Minimum)
# Keras 3 passes a mask through these, and Keras 2 did not.
ENDED_MASKS = (layers.Identity, layers.Normalization, layers.Rescaling)


def may_make_mask(saved: Any) -> bool:
    """Whether a layer anywhere in this part of a config may make a mask."""
    if isinstance(saved, (list, tuple)):
        return any(map(may_make_mask, saved))
    if not isinstance(saved, dict):
        return False
    return bool(
        saved.get("class_name") == "Masking"
        or ("class_name" in saved and keras2_layers.custom_class(saved))
        or saved.get("mask_zero")
        or saved.get("mask")
        or may_make_mask(list(saved.values()))
    )


def mask_end(layer: Any) -> Any:
    """Returns what goes before `layer` in a `Sequential`, to end a mask."""
    name = f"{layer.name}_unmasked"
    return layers.Lambda(ops.copy, name=name, dtype=layer.dtype_policy)


def without_masks(inputs: Any) -> Any:
    """A copy has no mask, not even one that only arrives at run time."""
    return tree.map_structure(ops.copy, inputs)


def unwrap_mask_maker(layer: Any, version: tuple[int, ...]) -> Any:
    """`TimeDistributed` gave out its layer's mask, from Keras 2.2 until 3."""
    if type(layer) is not layers.TimeDistributed or version < (2, 2):
        return layer
    inner = layer.layer
    if type(inner) is layers.Masking or getattr(inner, "mask_zero", False):
        # These take any number of axes, so they need no wrapper.
        inner.name = layer.name
        inner._was_time_distributed = True
        return inner
    return layer


def call(layer: Any, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if not isinstance(layer, layers.Layer):
        return layer(inputs, **kwargs)
    mask = tree.map_structure(get_keras_mask, inputs)
    masks = [each for each in tree.flatten(mask) if each is not None]
    if masks and isinstance(layer, Merge) and type(layer) is not layers.Dot:
        return _merge(layer, inputs, masks)
    if masks and layer._call_has_mask_arg:
        kwargs = {"mask": mask, **kwargs}
    outputs = layer(inputs, **kwargs)
    if isinstance(layer, models.Model) and hasattr(layer, "_saved_as"):
        _expose_masks(layer, tree.flatten(inputs), tree.flatten(outputs))
    return outputs


def _merge(layer: Any, inputs: list[Any], masks: list[Any]) -> Any:
    """Keras 2 masked a step if any input does, and Keras 3 only if all do."""
    if type(layer) in _SKIP_MASKED_VALUES:
        inputs = without_masks(inputs)
    output = layer(inputs)
    last = output.ndim - 1
    is_along_features = getattr(layer, "axis", -1) in (-1, last)
    if is_along_features and all(mask.ndim == last for mask in masks):
        set_keras_mask(output, functools.reduce(ops.logical_and, masks))
    return output


def _expose_masks(model: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """Repeats the ops that make a nested model's masks from its inputs."""
    for inner, outer in zip(getattr(model, "outputs", ()), outputs):
        if (mask := get_keras_mask(inner)) is None:
            continue
        nodes, _ = _build_map(model.inputs, [mask])
        used = [node.operation for node in nodes if not node.is_input]
        if not any(isinstance(each, layers.Layer) for each in used):
            function = Function(model.inputs, mask)
            set_keras_mask(outer, function._run_through_graph(inputs))
