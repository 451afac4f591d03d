"""Turns a saved model's config into parts, without deserializing it.

Nothing that the file names is imported or called. A recurrent layer gets an
unbuilt stand-in, made from the few plain arguments that decide how it runs.
"""

import functools
import json
import os
import re
from collections.abc import Callable
from collections.abc import Iterator
from typing import Any

from keras.src import layers
from keras.src.api_export import REGISTERED_OBJS_TO_NAMES
from keras.src.api_export import get_symbol_from_name
from keras.src.layers.layer import Layer
from keras.src.saving import config_reader
from keras.src.saving.config_reader import UnreadableModelError
from keras.src.utils.architecture import RECURRENT
from keras.src.utils.architecture import Part

MAX_DEPTH = 32
MAX_LAYERS = 10_000
MAX_NAME = 500

Config = dict[str, Any]

# What reading a value of the wrong type or range raises.
_DAMAGE = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_PACKAGES = ("keras", "tf_keras", "tensorflow")
# Keras 2's names for what Keras 3 has, or for what holds no recurrent layer.
_OLD_KINDS = {
    "CuDNNLSTM": "LSTM",
    "CuDNNGRU": "GRU",
    "BatchNormalizationV1": "BatchNormalization",
    "ThresholdedReLU": "ReLU",
    "Merge": "Lambda",
    "SlicingOpLambda": "Lambda",
    "TensorFlowOpLayer": "Lambda",
    "TFOpLambda": "Lambda",
    "LocallyConnected1D": "Conv1D",
    "LocallyConnected2D": "Conv2D",
}
_STEPS = ("LSTM", "GRU", "SimpleRNN", "LSTMCell", "GRUCell", "SimpleRNNCell")


def from_file(source: str | os.PathLike[str]) -> Part:
    """Returns the architecture in a file, a folder or `to_json()` output."""
    try:
        return _from_config(*config_reader.read_config(source))
    except UnreadableModelError as error:
        is_text = config_reader.is_json_text(source)
        name = "the JSON text" if is_text else repr(os.fspath(source))
        message = f"Cannot read {name}: {error}"
        raise UnreadableModelError(message) from error.__cause__


def _from_config(entry: Any, version: str) -> Part:
    if not _is_entry(entry):
        raise UnreadableModelError(
            "its JSON has no 'class_name' and 'config', so it is not a Keras "
            "model. Pass a file from model.save(), or to_json() output."
        )
    version = version or str(entry.get("keras_version", ""))
    if re.match(r"[01]\.", version):
        raise UnreadableModelError(
            "it is from Keras 1. Load it with Keras 2 and save it again."
        )
    try:
        return _Reader(_defaults(entry, version)).read(entry, "", 0)
    except UnreadableModelError:
        raise
    except RecursionError as error:
        raise UnreadableModelError(config_reader.TOO_DEEP) from error
    except _DAMAGE as error:
        raise UnreadableModelError(
            f"its architecture is damaged ({repr(error)[:200]}). Save the "
            "model again."
        ) from error


def _defaults(root: Config, version: str) -> Config:
    """Returns the defaults of the Keras that saved a model, where ours differ.

    Only Keras 2.13 and later write "module", and need not state a version.
    """
    if "module" in root or re.match(r"3\.|2\.([4-9]|\d\d|3.*tf)", version):
        return {}
    if version.startswith("2.3"):
        return {"reset_after": False}
    return {
        "reset_after": False,
        "recurrent_activation": "hard_sigmoid",
        "implementation": 1,
    }


class _Reader:
    def __init__(self, defaults: Config) -> None:
        self.defaults = defaults
        self.count = 0
        self.shared: dict[int, Part] = {}
        self.stand_ins: dict[str, Layer] = {}

    def read(self, entry: Config, parent: str, depth: int) -> Part:
        if entry.get("shared_object_id") in self.shared:
            return self.shared[entry["shared_object_id"]]
        type_name, config = entry["class_name"], entry["config"]
        if isinstance(config, list):  # `Sequential`, before Keras 2.2.3.
            config = {"layers": config}
        name = config.get("name") or entry.get("name") or type_name.lower()
        self.count += 1
        for size, limit, what in (
            (depth, MAX_DEPTH, "levels of nested layers"),
            (self.count, MAX_LAYERS, "layers"),
            (max(len(name), len(type_name)), MAX_NAME, "characters in a name"),
        ):
            if size > limit:
                raise UnreadableModelError(
                    f"it is over the limit of {limit:,} {what}. Load the "
                    "model and pass that."
                )
        part = Part(
            parent + name, type_name, _kind(entry, config), None, config
        )
        part.children = [
            self.read(child, f"{part.path}/", depth + 1)
            for child in _children(part.kind, config)
        ]
        if part.kind in (*_STEPS, "RNN", "StackedRNNCells"):
            part.layer = self._stand_in(part)
        if "shared_object_id" in entry:
            self.shared[entry["shared_object_id"]] = part
        return part

    def _stand_in(self, part: Part) -> Layer | None:
        """Returns `None` for what rests on a cell that Keras does not have."""
        kind, config = str(part.kind), dict(part.saved or {})
        common: Config = {"name": "saved", "dtype": _dtype(config.get("dtype"))}
        if not kind.endswith(("Cell", "Cells")):
            common["unroll"] = bool(config.get("unroll"))
            common["stateful"] = bool(config.get("stateful"))
        cells = [child.layer for child in part.children]
        if kind not in _STEPS:
            if None in cells:
                return None
            cell = cells[0] if kind == "RNN" else cells
            return getattr(layers, kind)(cell, **common)
        if not part.type_name.startswith("CuDNN"):
            config = self.defaults | config
        arguments = _arguments(kind, config) | common
        # Making a layer takes far longer than reading one.
        key = json.dumps([kind, arguments])
        if key not in self.stand_ins:
            for name in arguments.keys() & {
                "activation",
                "recurrent_activation",
            }:
                arguments[name] = _activation(arguments[name])
            self.stand_ins[key] = getattr(layers, kind)(seed=0, **arguments)
        return self.stand_ins[key]


def _is_entry(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("class_name"), str)
        and isinstance(value.get("config"), (dict, list))
    )


def _is_from_keras(entry: Config) -> bool:
    return str(entry.get("module", "keras")).partition(".")[0] in _PACKAGES


def _kind(entry: Config, config: Config) -> str | None:
    name = entry["class_name"]
    if "layers" in config and "output_layers" in config:
        return "Functional"
    if not _is_from_keras(entry) or name in ("Layer", "Wrapper"):
        return None
    if entry.get("module", "").startswith("keras.src.ops"):
        return f"ops.{name}"
    if name in ("Model", "Functional"):  # It has no graph.
        return None
    return name if name in _layer_names() else _OLD_KINDS.get(name)


@functools.cache
def _layer_names() -> set[str]:
    classes = [c for c in REGISTERED_OBJS_TO_NAMES if isinstance(c, type)]
    return {c.__name__ for c in classes if issubclass(c, Layer)}


def _children(kind: str | None, config: Config) -> list[Config]:
    if kind in ("Sequential", "Functional", "Pipeline"):
        return config["layers"]
    if kind == "Bidirectional":
        forward = config["layer"]
        name = forward["config"].get("name", "layer").removeprefix("forward_")

        def copy(direction: str) -> Config:
            entry = {k: v for k, v in forward.items() if "shared" not in k}
            renamed = forward["config"] | {"name": f"{direction}_{name}"}
            return entry | {"config": renamed}

        backward = config.get("backward_layer") or copy("backward")
        return [copy("forward"), backward]
    if kind == "StackedRNNCells":
        return config["cells"]
    if kind in ("RNN", "TimeDistributed"):
        return [config["cell" if kind == "RNN" else "layer"]]
    return [] if kind else list(_held_layers(config))


def _held_layers(value: Any) -> Iterator[Config]:
    """Finds the recurrent layers and models in a custom layer's config."""
    holders = {"Sequential", "Functional", "Bidirectional", "TimeDistributed"}
    if _is_entry(value) and isinstance(value["config"], dict):
        if _kind(value, value["config"]) in RECURRENT | holders:
            yield value
            return
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held_layers(item)


def _arguments(kind: str, config: Config) -> Config:
    types: dict[str, Callable[[Any], Any]] = {
        "activation": _activation_name,
        "use_bias": bool,
        "dropout": float,
        "recurrent_dropout": float,
    }
    if not kind.startswith("SimpleRNN"):
        types["recurrent_activation"] = _activation_name
        # Before Keras 2.0.9, 0 also meant one dropout mask for each gate.
        types["implementation"] = lambda value: max(int(value), 1)
    if kind.startswith("GRU"):
        types["reset_after"] = bool
    if kind in ("LSTM", "GRU"):
        types["use_cudnn"] = lambda value: value
    found = {key: types[key](config[key]) for key in types if key in config}
    return found | {"units": int(config["units"])}


def _activation_name(value: Any) -> str:
    if not isinstance(value, dict):
        return "linear" if value is None else str(value)[:MAX_NAME]
    if value["class_name"] != "function":
        return str(value["class_name"])[:MAX_NAME]
    name = str(value["config"])[:MAX_NAME]
    return name if _is_from_keras(value) else f"custom {name}"


def _activation(name: str) -> Callable[..., Any]:
    def custom(x: Any) -> Any:
        raise NotImplementedError(f"A saved activation is never run: {name!r}")

    custom.__name__ = repr(name)[1:-1]
    known = get_symbol_from_name(f"keras.activations.{name}")
    return known or custom


def _dtype(value: Any) -> str:
    if isinstance(value, dict):
        config = value["config"]
        is_map = "default_policy" in config
        value = config["default_policy" if is_map else "name"]
        return _dtype(value)
    # A quantized policy computes as the one that it was made from.
    return (value or "float32").rpartition("_from_")[2]
