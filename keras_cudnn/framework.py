"""Chooses the backend to start Keras with, before Keras is imported."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

# Quickest to import first.
FRAMEWORKS = ("jax", "torch", "tensorflow")


class NoFrameworkError(Exception):
    """Keras cannot be imported for want of a framework."""


def choose() -> str:
    """Returns the user's backend if it is installed, or else one that is."""
    if named := os.environ.get("KERAS_BACKEND"):
        if not _is_installed(named):
            raise NoFrameworkError(
                f"KERAS_BACKEND is {named!r}, which is not installed. Unset "
                "it. --backend gives another backend's verdict without it."
            )
        return named
    # Keras writes "tensorflow" to its settings whether that is there or not.
    for name in (_configured(), *FRAMEWORKS, "openvino"):
        if _is_installed(name):
            return name
    raise NoFrameworkError(
        f"Keras needs a framework. Install one of {', '.join(FRAMEWORKS)}."
    )


def _configured() -> str:
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    try:
        return str(json.loads((home / "keras.json").read_bytes())["backend"])
    except (KeyError, OSError, TypeError, ValueError):
        return ""


def _is_installed(backend: str) -> bool:
    # Keras's NumPy backend imports JAX, and any other is a plug-in.
    own = {"numpy": "jax", **{name: name for name in FRAMEWORKS}}
    package = own.get(backend, f"keras_{backend}")
    return backend.isidentifier() and find_spec(package) is not None
