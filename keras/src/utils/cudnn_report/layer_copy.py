"""Copies one layer, and checks that the copy has lost nothing."""

import inspect
import tempfile
from typing import Any

import numpy as np

from keras.src import backend
from keras.src import layers
from keras.src import tree
from keras.src.api_export import get_name_from_symbol
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.layers.preprocessing.index_lookup import IndexLookup
from keras.src.saving import object_registration
from keras.src.utils import python_utils

# What Keras and a user's `get_config`, `from_config` or `build` raise if a
# layer cannot be made again.
COPY_ERRORS = (
    AttributeError,
    KeyError,
    NotImplementedError,
    OSError,
    TypeError,
    ValueError,
)
_PLAIN = (bool, int, float, str)
# Attributes that may differ between two layers that predict the same.
_NOT_SETTINGS = set(
    "built compiled implementation name propagates_masks seed "
    "steps_per_execution supports_jit training use_cudnn".split()
)


def from_config(old: Any) -> Any:
    """Returns a layer like `old`, which is yet to be built and filled."""
    if type(old) is layers.Lambda:
        # Its config holds bytecode, which would lose the function's globals.
        arguments = (old.function, old._output_shape, old.mask, old.arguments)
        return layers.Lambda(*arguments, name=old.name, dtype=old.dtype_policy)
    parameters = inspect.signature(type(old).__init__).parameters
    config = old.get_config()
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        # Keras puts these in every config, but many constructors take none.
        for name in {"name", "trainable", "dtype"} - parameters.keys():
            config.pop(name, None)
    if python_utils.is_default(old.get_config):
        # For a `Model`, the automatic config has only the default values.
        for name in parameters.keys() & vars(old).keys():
            if isinstance(value := getattr(old, name), _PLAIN):
                config[name] = value
    for name, value in config.items():
        if isinstance(value, dict) and value.get("class_name") == "__lambda__":
            config[name] = getattr(old, name)
    remembers = mask_propagation.holds_throughout(old)
    with own_objects_scope(old), mask_propagation.scope(remembers):
        new = type(old).from_config(config)
    new.name = old.name
    return new


def own_objects_scope(root: Any) -> Any:
    """Lets a config name the user's classes and functions, unregistered."""
    found = {}
    for layer in root._flatten_layers():
        for value in (layer, *vars(layer).values()):
            if inspect.isfunction(value) or hasattr(value, "get_config"):
                named = value if inspect.isfunction(value) else type(value)
                if not get_name_from_symbol(named):
                    found[named.__name__] = named
    return object_registration.CustomObjectScope(found)


def fill(old: Any, new: Any) -> list[tuple[Any, Any]]:
    """Copies the state of `old` and its sublayers. Returns them in pairs."""
    if old.built and not new.built:
        with mask_propagation.scope(mask_propagation.holds_throughout(old)):
            new.build_from_config(old.get_build_config())
    olds, news = old._flatten_layers(), new._flatten_layers()
    if list(map(type, olds)) != list(map(type, news)):
        raise ValueError("its config makes other layers than it holds")
    pairs = list(zip(olds, news))
    for source, target in pairs:
        _check_same_settings(source, target)
        if source.built or source.weights or isinstance(source, IndexLookup):
            fill_own_state(source, target)
        copy_settings(source, target)
    return pairs


def _check_same_settings(old: Any, new: Any) -> None:
    """Finds an argument that a config forgot, and that took its default."""
    before, after = _plain_attributes(old), _plain_attributes(new)
    for name in sorted(before.keys() & after.keys() - _NOT_SETTINGS):
        if before[name] != after[name]:
            raise ValueError(
                f"its config does not restore `{name}` of {type(old).__name__}"
            )


def _plain_attributes(layer: Any) -> dict[str, Any]:
    arguments = inspect.signature(type(layer).__init__).parameters
    found = {}
    for name, value in vars(layer).items():
        if isinstance(value, _PLAIN) or inspect.isfunction(value):
            found[name] = [getattr(value, "__name__", value)]
        elif name in arguments:
            # An argument also counts if it is `None`, or holds plain values.
            items = tree.flatten(value)
            if all(x is None or isinstance(x, _PLAIN) for x in items):
                found[name] = items
    return {k: v for k, v in found.items() if not k.startswith("_")}


def fill_own_state(old: Any, new: Any) -> None:
    """Copies the weights, and any other state that the layer saves."""
    if _saves_like(old, layers.TextVectorization):
        return  # Its vocabulary is in a sublayer, which is copied in its turn.
    if _saves_like(old, IndexLookup):
        return _copy_vocabulary(old, new)
    store: dict[str, Any] = {}
    old.save_own_variables(store)
    # JAX frees a buffer when it trains on it, so the two must not share one.
    new.load_own_variables({k: to_numpy(v) for k, v in store.items()})
    if hasattr(old, "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            old.save_assets(folder)
            new.load_assets(folder)
    copy_states(old, new)


def _saves_like(layer: Any, base: type) -> bool:
    """Whether `layer` is a `base` that saves nothing of its own besides."""
    return isinstance(layer, base) and all(
        getattr(type(layer), name) is getattr(base, name)
        for name in ("save_own_variables", "save_assets")
    )


def _copy_vocabulary(old: Any, new: Any) -> None:
    """Avoids Keras's vocabulary file, which cannot hold a line break."""
    # The table never changes, since `adapt` makes a new one, so it is shared.
    new.lookup_table = old.lookup_table
    new._frozen_vocab_size = old._frozen_vocab_size
    if hasattr(old, "idf_weights_const"):
        new.load_own_variables({"idf_weights": old.idf_weights_const.numpy()})


def copy_states(old: Any, new: Any) -> None:
    """Carries over where a stateful layer stands in its sequence."""
    if isinstance(old, layers.RNN) and old.states is not None:
        for source, target in zip(*map(tree.flatten, (old.states, new.states))):
            target.assign(to_numpy(source))


def copy_settings(old: Any, new: Any) -> None:
    """Copies what can be set on one layer after it is made."""
    # The public setter would overwrite the sublayers' and weights' own flags.
    new._trainable = old.trainable
    for source, target in zip(_own_weights(old), _own_weights(new)):
        target.trainable = source.trainable
    # A sublayer takes the global policy, which may have changed since.
    if new.dtype_policy.name != old.dtype_policy.name:
        new.dtype_policy = old.dtype_policy
    new._supports_masking = old._supports_masking
    if getattr(old, mask_propagation.KEY, False):
        mask_propagation.remember(new)
    if hasattr(old, "use_cudnn"):
        new.use_cudnn = old.use_cudnn


def to_numpy(value: Any) -> Any:
    if isinstance(value, backend.Variable) or backend.ops.is_tensor(value):
        return np.array(backend.ops.convert_to_numpy(value))
    return value


def _own_weights(layer: Any) -> list[Any]:
    """Lists the weights in an order that a layer and its copy share."""

    def by_name(weight: Any) -> tuple[str, int]:
        # An unnamed weight is numbered, and "variable_9" must precede "_10".
        stem, _, number = weight.name.rpartition("_")
        return (stem, int(number)) if number.isdecimal() else (weight.name, 0)

    weights = layer._trainable_variables + layer._non_trainable_variables
    # Freezing a layer can move its weights from one list to the other.
    return sorted(weights, key=by_name)
