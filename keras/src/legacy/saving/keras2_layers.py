"""Makes a layer from the config that Keras 2 or `tf.keras` saved for it."""

import inspect
from collections.abc import Callable
from typing import Any

from keras.src import initializers
from keras.src import layers
from keras.src.backend.common import global_state
from keras.src.legacy import layers as legacy_layers
from keras.src.legacy.saving import keras2_weights
from keras.src.legacy.saving import saving_options
from keras.src.legacy.saving import saving_utils
from keras.src.saving import object_registration
from keras.src.saving import serialization_lib

Config = dict[str, Any]

_AS_CUDNN = {"activation": "tanh", "recurrent_activation": "sigmoid"}
_RENAMED: dict[str, tuple[str, Config]] = {
    "CuDNNLSTM": ("LSTM", _AS_CUDNN),
    "CuDNNGRU": ("GRU", {**_AS_CUDNN, "reset_after": True}),
    # Keras 3 keeps this class, but it runs only on TensorFlow.
    "ThresholdedReLU": ("ReLU", {}),
}
# Keras 2 saved these even for layers that made no use of them.
_UNUSED = (
    *("kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    *("input_length", "query_shape", "key_shape", "value_shape"),
    "noise_shape",
)
# Keras 3 lacks these arguments, and always acts as if they had these values.
_FIXED = {
    "time_major": False,
    "num_constants": 0,
    "groups": 1,
    "sparse": False,
    "causal": False,
    "robust_masking": False,
    "softmax_robust_masking": False,
}


def make(entry: Config, make_inner: Callable[[Config], Any]) -> Any:
    """Returns the layer. `make_inner` makes the layers that it wraps."""
    name, config = entry["class_name"], dict(entry["config"])
    batch_shape = config.pop("batch_input_shape", None)
    if "/" in str(config.get("name")):
        config["name"] = allowed_name(config["name"])
    if cls := custom_class(entry):
        if inspect.isclass(cls) and issubclass(cls, layers.RNN):
            _drop_removed(cls, config, ["time_major"])
        return _make_as_saved({**entry, "config": config})
    if name in ("AddLoss", "AddMetric"):
        raise ValueError(
            "The model was built with `model.add_loss()` or `add_metric()`, "
            "which Keras 3 does not support. Rebuild the model in code "
            "without that, and call `load_weights()` with this file."
        )
    name, implied = _RENAMED.get(name, (name, {}))
    cls = getattr(layers, name, None) or getattr(legacy_layers, name, None)
    if not (inspect.isclass(cls) and issubclass(cls, layers.Layer)):
        raise ValueError(
            f"Unknown layer: '{name}'. Keras 3 has no such class. If it is "
            f"your own, pass it in `custom_objects={{'{name}': ...}}`."
        )
    if cls is layers.Lambda:
        if isinstance(config["function"], tuple):
            config["function"] = list(config["function"])
        if config.get("output_shape_type") == "lambda":
            config["output_shape"] = None
        return _make_as_saved({"class_name": name, "config": config})

    _drop_removed(cls, config, [*_UNUSED, *_FIXED])
    _respell(cls, config)
    config.update(implied)
    for key in ("layer", "backward_layer", "cell"):
        if config.get(key):
            config[key] = make_inner(config[key])
    if cls is layers.StackedRNNCells:
        config["cells"] = [make_inner(cell) for cell in config["cells"]]
    if cls is layers.InputLayer:
        config.setdefault("batch_shape", batch_shape)
    is_trainable = config.pop("trainable", True)
    is_wrapper = config.keys() & {"layer", "cell", "cells"}
    layer = cls(**config) if is_wrapper else cls.from_config(config)
    if not is_trainable:
        # Unlike the argument, the setter also freezes the layers inside.
        layer.trainable = False
    return layer


def allowed_name(name: str | None) -> str | None:
    """Keras 3 allows no slash in a name."""
    return name and name.replace("/", "_")


def custom_class(entry: Config) -> Any:
    name = entry.get("registered_name") or entry["class_name"]
    return object_registration.get_registered_object(name)


def objects_in_scope() -> Config:
    return global_state.get_global_attribute("custom_objects_scope_dict", {})


def _make_as_saved(entry: Config) -> Any:
    if "module" in entry:
        return serialization_lib.deserialize_keras_object(entry)
    with saving_options.keras_option_scope(use_legacy_config=True):
        return saving_utils.model_from_config(entry, objects_in_scope())


def _drop_removed(cls: type, config: Config, keys: list[str]) -> None:
    accepted: set[str] = set()
    for base in cls.__mro__:
        signature = inspect.signature(getattr(base, "__init__"))
        accepted.update(signature.parameters)
        if "kwargs" not in signature.parameters:
            break
    for key in (config.keys() & keys) - accepted:
        value = config.pop(key)
        if key in _FIXED and value != _FIXED[key]:
            raise ValueError(
                f"Layer '{config.get('name')}' was saved with {key}={value!r}, "
                "which Keras 3 does not support. Rebuild the model in code "
                "without it, and call `load_weights()` with this file."
            )


def _respell(cls: type, config: Config) -> None:
    if isinstance(config.get("dtype"), dict):
        config["dtype"] = config["dtype"]["config"]["name"]
    if cls is layers.Embedding and "int" in str(config.get("dtype")):
        # At first, a layer's dtype was that of its inputs.
        del config["dtype"]
    if cls in (layers.GRU, layers.GRUCell):
        config.setdefault("reset_after", False)
    if cls is layers.SimpleRNN or config.get("implementation") == 0:
        config.pop("implementation", None)
    if cls is layers.LeakyReLU and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    if cls is layers.ReLU and "theta" in config:
        config["threshold"] = config.pop("theta")
    if isinstance(axis := config.get("axis"), list) and len(axis) == 1:
        config["axis"] = axis[0]
    for key, value in config.items():
        if key.endswith("_initializer") and isinstance(value, dict):
            config[key] = _initializer(value)
        elif key.endswith(("activation", "_regularizer", "_constraint")):
            config[key] = _function(key, value, config)


def _initializer(entry: Config) -> Config:
    name = entry["class_name"].removesuffix("Initializer")
    if custom_class(entry) or name not in initializers.ALL_OBJECTS_DICT:
        return entry
    config = {k: v for k, v in entry["config"].items() if k != "dtype"}
    return {"class_name": name, "config": config}


def _function(key: str, value: Any, config: Config) -> Any:
    if not isinstance(value, str):
        return value
    if custom := object_registration.get_registered_object(value):
        return custom
    if value == "hard_sigmoid" and not keras2_weights.can_scale(key, config):
        return keras2_weights.hard_sigmoid(config.get("dtype"))
    return value
