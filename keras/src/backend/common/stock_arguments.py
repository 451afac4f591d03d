"""Lets a saved layer have other arguments for a Keras without these patches.

Keras 3.16.0 gets some layers wrong on its fast paths. The converter keeps such
a layer off them, with `"use_cudnn": false` in its config. The arguments that
hold here stand beside the config, where any other Keras ignores them.
"""

import reprlib
from collections.abc import Mapping
from typing import Any

KEY = "patched_config"
_ATTRIBUTE = "_stock_arguments"
# The arguments that may differ, with their values where a config has none.
_DEFAULTS = {"use_cudnn": "auto", "unroll": False}


def remember(layer: Any, arguments: Mapping[str, Any]) -> None:
    """Makes `layer` save `arguments` for unpatched Keras."""
    if arguments:
        vars(layer)[_ATTRIBUTE] = {**of(layer), **arguments}


def of(layer: Any) -> dict[str, Any]:
    return getattr(layer, "__dict__", {}).get(_ATTRIBUTE, {})


def write(entry: dict[str, Any], arguments: Mapping[str, Any]) -> None:
    """Puts `arguments` in a saved layer's config, and its own beside it."""
    if arguments:
        config = entry["config"]
        own = {name: config.get(name, _DEFAULTS[name]) for name in arguments}
        entry[KEY] = own | recorded_in(entry)
        entry["config"] = {**config, **arguments}


def recorded_in(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that replace those of a saved layer's config."""
    record = entry.get(KEY, {})
    if not isinstance(record, dict) or record.keys() - _DEFAULTS.keys():
        raise ValueError(
            f"'{KEY}' must be a dict with keys among {tuple(_DEFAULTS)}. "
            f"Received: {reprlib.repr(record)}"
        )
    return record


def for_loading(entry: dict[str, Any]) -> dict[str, Any]:
    """Returns a saved layer's entry with the config that holds here."""
    if record := recorded_in(entry):
        return {**entry, "config": {**entry["config"], **record}}
    return entry


def restore(layer: Any, entry: Mapping[str, Any]) -> None:
    """Makes a loaded layer save what its `entry` had for unpatched Keras."""
    names = recorded_in(entry)
    remember(layer, {n: entry["config"].get(n, _DEFAULTS[n]) for n in names})


def carry_over(layer: Any, clone: Any) -> None:
    """The layers inside a clone need no help, since they were serialized."""
    if type(clone) is type(layer):
        remember(clone, of(layer))
