"""Reads the `.keras` and `.weights.h5` files of Keras 2.12 to 2.15."""

import collections
import json
import re
from collections.abc import Iterable
from collections.abc import Iterator
from typing import Any

from keras.src.layers.layer import Layer
from keras.src.layers.rnn.time_distributed import TimeDistributed
from keras.src.legacy.saving import keras2_compile
from keras.src.legacy.saving import keras2_models
from keras.src.legacy.saving import keras2_weights
from keras.src.saving import saving_lib
from keras.src.saving import serialization_lib
from keras.src.utils import naming


def holds_model(entry: Any) -> bool:
    """Only Keras 2 gives a model's first layer a `batch_input_shape`."""
    match entry:
        case {
            "class_name": "Sequential" | "Functional",
            "config": {"layers": [{"config": {"batch_input_shape": _}}, *_]},
        }:
            return True
    return False


def model_from_json(
    text: str | bytes, custom_objects: Any, compile: bool, safe_mode: bool
) -> Any:
    entry = json.loads(text, object_hook=_decode_tuple)
    if (outer_mode := serialization_lib.in_safe_mode()) is not None:
        safe_mode = outer_mode
    with serialization_lib.SafeModeScope(safe_mode):
        model = keras2_models.from_config(entry, "2.12", custom_objects)
        if compile and (settings := entry.get("compile_config")):
            keras2_compile.compile_or_warn(model, settings, custom_objects)
    return model


def _decode_tuple(value: dict[str, Any]) -> Any:
    is_tuple = value.get("class_name") == "__tuple__"
    return tuple(value["config"]) if is_tuple else value


def holds_weights(model: Any, store: Any) -> bool:
    """Keras 3 names the model in its weights, and Keras 2 did not."""
    if not hasattr(model, "_saved_as"):
        return False
    if type(store) is not saving_lib.H5IOStore:
        return False
    return "name" not in getattr(store.get("")._h5_entry_group, "attrs", ())


def load_weights(
    model: Any, store: Any, assets: Any, skipped: set[int]
) -> dict[int, tuple[Layer, Exception]]:
    """Returns the error of each layer whose weights do not fit."""
    names: list[str] = []
    store.h5_file.visit(names.append)
    # On Windows, a path was saved as one name with backslashes.
    groups = {name.replace("\\", "/"): name for name in names}
    errors: dict[int, tuple[Layer, Exception]] = {}
    for layer, path in _paths(model, "", groups, set(skipped)):
        try:
            layer.load_own_variables(store.get(groups.get(path, path)))
        except (KeyError, ValueError) as error:
            errors[id(layer)] = layer, error
            continue
        for variable, factors in keras2_weights.gate_scales([layer]):
            variable.assign(variable.numpy() * factors)
        if assets and hasattr(layer, "load_assets"):
            layer.load_assets(assets.get(path))
    if errors and (name := _repeated_name(model)):
        cause = ValueError(
            f"Layer '{name}' seems to be shared between nested models or "
            "wrappers, which a `.keras` file does not record. Rebuild the "
            "model in Keras 2, call `load_weights()` with this file, and save "
            "it as `.h5`."
        )
        return {key: (layer, cause) for key, (layer, _) in errors.items()}
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and "optimizer/vars/0" in groups:
        keras2_compile.resume_schedule(optimizer, store.get("optimizer")["0"])
    return errors


def _repeated_name(model: Any) -> str | None:
    """A shared layer has its config at each use, and its weights only once."""
    names = collections.Counter(
        layer.name
        for holder in model._flatten_layers()
        if hasattr(holder, "_saved_as") or type(holder) is TimeDistributed
        for layer in holder._flatten_layers(False, recursive=False)
        if layer.weights
    )
    return next((name for name, count in names.items() if count > 1), None)


def _paths(
    layer: Any, path: str, groups: dict[str, str], seen: set[int]
) -> Iterator[tuple[Layer, str]]:
    """Yields each layer with the place where Keras 2 saved its weights."""
    if not isinstance(layer, Layer) or id(layer) in seen:
        return
    seen.add(id(layer))
    yield layer, path
    children = saving_lib._walk_saveable(layer)
    if hasattr(layer, "_saved_as"):
        children = [("layers", keras2_weights.in_saved_order(layer))]
    for name, child in children:
        spellings = [name, f"_{name}"]
        if name == "layers":
            spellings.insert(0, "_layer_checkpoint_dependencies")
        places = [f"{path}/{each}".lstrip("/") for each in spellings]
        saved = (p for p in places if any(_names_in(p, groups)))
        if isinstance(child, Layer):
            yield from _paths(child, next(saved, places[0]), groups, seen)
        elif isinstance(child, (dict, list, tuple)):
            items = child.values() if isinstance(child, dict) else child
            if items := [each for each in items if isinstance(each, Layer)]:
                place = next(saved, places[0])
                yield from _paths_in_list(items, place, groups, seen)


def _paths_in_list(
    items: Iterable[Layer], path: str, groups: dict[str, str], seen: set[int]
) -> Iterator[tuple[Layer, str]]:
    # A name is a class and a rising number. Some versions skip numbers.
    by_class = collections.defaultdict(list)
    for name in sorted(set(_names_in(path, groups)), key=lambda n: (len(n), n)):
        by_class[re.sub(r"_\d+$", "", name)].append(name)
    for layer in items:
        if id(layer) not in seen:
            kind = naming.to_snake_case(type(layer).__name__)
            inside = ""
            if hasattr(layer, "_was_time_distributed"):
                kind, inside = "time_distributed", "/layer"
            name = by_class[kind].pop(0) if by_class[kind] else "missing"
            yield from _paths(layer, f"{path}/{name}{inside}", groups, seen)


def _names_in(path: str, groups: dict[str, str]) -> Iterator[str]:
    for group in groups:
        if group.startswith(f"{path}/"):
            yield group[len(path) + 1 :].partition("/")[0]
