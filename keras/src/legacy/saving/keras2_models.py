"""Rebuilds a model from the config that Keras 2 or `tf.keras` saved."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from keras.src import layers
from keras.src import models
from keras.src import tree
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.legacy.saving import json_utils
from keras.src.legacy.saving import keras2_layers
from keras.src.legacy.saving import keras2_masks
from keras.src.legacy.saving import keras2_ops
from keras.src.legacy.saving import saving_options
from keras.src.legacy.saving.keras2_layers import Config
from keras.src.legacy.saving.keras2_layers import allowed_name
from keras.src.saving import object_registration

Version = tuple[int, ...]


def is_before_keras_3(version: object) -> bool:
    text = version.decode() if isinstance(version, bytes) else str(version)
    return text.startswith(("1.", "2."))


def is_json_before_keras_3(entry: object) -> bool:
    version = entry.get("keras_version") if isinstance(entry, dict) else None
    return is_before_keras_3(version)


def from_json(text: str, custom_objects: Any) -> Any:
    entry = json_utils.decode(text)
    return from_config(entry, entry["keras_version"], custom_objects)


def from_config(entry: Config, version: Any, custom_objects: Any) -> Any:
    """Returns the model, without its weights."""
    version = version.decode() if isinstance(version, bytes) else version
    if not version.startswith("2."):
        raise ValueError(
            f"This model was saved by Keras {version}, and Keras 3 reads files "
            "from Keras 2.0 on. Load it with Keras 2, and save it again."
        )
    # `tf.keras` kept such numbers as "2.2.4-tf" until TensorFlow 2.3.
    digits = "2.4" if "tf" in version else version
    number = tuple(map(int, re.findall(r"\d+", digits)))
    objects = {**(custom_objects or {}), **keras2_layers.objects_in_scope()}
    with (
        object_registration.CustomObjectScope(objects),
        saving_options.keras_option_scope(use_legacy_config=False),
        mask_propagation.loading_file(version),
    ):
        try:
            return _make(entry, number, shared={})
        except LookupError as error:
            part = error if isinstance(error, KeyError) else "a tensor it uses"
            raise ValueError(
                f"The saved architecture is damaged: it lacks {part}."
            ) from error


def _make(
    entry: Config,
    version: Version,
    shared: dict[Any, Any],
    masked: bool = False,
) -> Any:
    """`masked` says whether the layer's inputs may have a mask."""
    key = entry.get("shared_object_id", object())
    if key not in shared:
        make = functools.partial(
            _make, version=version, shared=shared, masked=masked
        )
        name = not keras2_layers.custom_class(entry) and entry["class_name"]
        if name == "Sequential":
            shared[key] = _sequential(entry, make, masked)
        elif name in ("Model", "Functional"):
            shared[key] = _functional(entry["config"], make, version, masked)
        elif name in keras2_ops.CLASS_NAMES:
            shared[key] = keras2_ops.make(entry["config"])
        else:
            layer = keras2_layers.make(entry, make)
            shared[key] = keras2_masks.unwrap_mask_maker(layer, version)
    return shared[key]


def _sequential(entry: Config, make: Any, masked: bool) -> Any:
    config = entry["config"]
    if isinstance(config, list):
        config = {"layers": config, "name": entry.get("name")}
    chain = []
    for each in config["layers"]:
        layer = make(each, masked=masked)
        if masked and type(layer) in keras2_masks.ENDED_MASKS:
            chain.append(keras2_masks.mask_end(layer))
        chain.append(layer)
        masked = masked or keras2_masks.may_make_mask(each)
    if chain and not isinstance(chain[0], layers.InputLayer):
        first = config["layers"][0]["config"]
        first = first if isinstance(first, dict) else {}
        shape = first.get("batch_input_shape")
        if shape := shape or config.get("build_input_shape"):
            if isinstance(shape, dict):
                shape = shape["items"]
            dtype = first.get("dtype")
            start = layers.InputLayer(
                batch_shape=tuple(shape),
                dtype=dtype if isinstance(dtype, str) else None,
                name=f"{chain[0].name}_input",
            )
            chain.insert(0, start)
    model = models.Sequential(name=allowed_name(config.get("name")))
    for layer in chain:
        model.add(layer, rebuild=False)
    model._maybe_rebuild()
    model._saved_as = tuple(layer.name for layer in chain)
    return model


def _functional(
    config: Config, make: Any, version: Version, masked: bool
) -> Any:
    masked = masked or keras2_masks.may_make_mask(config)
    entries = {entry["name"]: entry for entry in config["layers"]}
    made = {name: make(e, masked=masked) for name, e in entries.items()}
    # A nested model may count its own graph as its first call.
    first_call: dict[str, int] = {}
    nodes = [entry["inbound_nodes"] for entry in entries.values()]
    for name, call, *_ in _references([nodes, config["output_layers"]]):
        first_call[name] = min(call, first_call.get(name, call))
    results: dict[str, list[Any]] = {
        name: [layer.output] if isinstance(layer, layers.InputLayer) else []
        for name, layer in made.items()
    }

    def place(reference: Any) -> int:
        name, call = reference[:2]
        is_model = isinstance(made[name], models.Model)
        return call - (min(first_call[name], 1) if is_model else 0)

    def resolve(value: Any) -> Any:
        if _is_reference(value):
            if value[0] == "_CONSTANT_VALUE":
                return value[2]
            return tree.flatten(results[value[0]][place(value)])[value[2]]
        if isinstance(value, dict):
            return {key: resolve(each) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(resolve, value))
        return value

    def is_ready(node: Any) -> bool:
        needed = [r for r in _references(node) if r[0] in made]
        return all(place(r) < len(results[r[0]]) for r in needed)

    waiting = {name: list(e["inbound_nodes"]) for name, e in entries.items()}
    while stuck := [name for name in waiting if waiting[name]]:
        count = sum(map(len, results.values()))
        for name in stuck:
            while waiting[name] and is_ready(waiting[name][0]):
                node = waiting[name].pop(0)
                inputs = resolve(node)
                if isinstance(inputs, list) and len(inputs) == 1:
                    inputs = inputs[0]
                if masked and type(made[name]) in keras2_masks.ENDED_MASKS:
                    inputs = keras2_masks.without_masks(inputs)
                # Each input of a call repeats the call's keyword arguments.
                kwargs = resolve(dict(*next(_references(node))[3:]))
                results[name].append(_call(made[name], inputs, kwargs, version))
        if count == sum(map(len, results.values())):
            raise ValueError(
                "The saved architecture is damaged: nothing computes the "
                f"inputs of {stuck}."
            )
    ends = [resolve(config[key]) for key in ("input_layers", "output_layers")]
    ends = [e[0] if isinstance(e, list) and len(e) == 1 else e for e in ends]
    keras2_ops.rename_clashes(ends[0], ends[1], taken=made)
    name = allowed_name(config.get("name"))
    model = models.Functional(ends[0], ends[1], name=name)
    model._saved_as = tuple(map(allowed_name, entries))
    return model


def _is_reference(value: Any) -> bool:
    """Whether it is `[layer, call, output]`, perhaps with keyword arguments."""
    is_sized = isinstance(value, (list, tuple)) and len(value) in (3, 4)
    return is_sized and (type(value[0]), type(value[1])) == (str, int)


def _references(value: Any) -> Iterator[Any]:
    if _is_reference(value):
        yield value
        value = value[3:]
    if isinstance(value, (dict, list, tuple)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references(each)


def _call(layer: Any, inputs: Any, kwargs: Config, version: Version) -> Any:
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    if isinstance(layer, (layers.RNN, layers.Bidirectional)):
        if isinstance(inputs, list):
            inputs, *kwargs["initial_state"] = inputs
        _adapt_states(layer, kwargs, version)
    return keras2_masks.call(layer, inputs, kwargs)


def _adapt_states(layer: Any, kwargs: Config, version: Version) -> None:
    states = kwargs.get("initial_state")
    if states is not None and layer.stateful and version >= (2, 4):
        raise ValueError(
            f"Layer '{layer.name}' is stateful and has an `initial_state`. "
            "`tf.keras` used that for the first batch only, and Keras 3 would "
            "use it for every batch. Rebuild the model in code, and call "
            "`load_weights()` with this file."
        )
    if not isinstance(getattr(layer, "cell", None), layers.StackedRNNCells):
        return
    if version < (2, 2, 3) and (states or layer.return_state):
        raise ValueError(
            f"Layer '{layer.name}' takes or returns the states of stacked "
            "cells, whose order changed in Keras 2.2.3. Rebuild the model in "
            "code, and call `load_weights()` with this file."
        )
    if states:
        flat = tree.flatten(states)
        kwargs["initial_state"] = tree.pack_sequence_as(layer.state_size, flat)
