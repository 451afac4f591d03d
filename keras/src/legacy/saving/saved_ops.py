"""Finds the ops in an HDF5 file, whose entries name no module."""

from typing import Any

from keras.src.ops import numpy as numpy_ops
from keras.src.ops.operation import Operation
from keras.src.saving import object_registration


def find(entry: dict[str, Any], custom_objects: Any) -> Any:
    """Returns the class of a saved op, or `None` for a layer."""
    name = str(entry.get("class_name"))
    # Some ops and layers share a name, but only a layer can be trainable.
    if "trainable" in entry["config"] or "inbound_nodes" not in entry:
        return None
    if object_registration.get_registered_object(name, custom_objects):
        return None
    cls = getattr(numpy_ops, name, None)
    return cls if isinstance(cls, type) and issubclass(cls, Operation) else None
