"""Chooses the backend to start Keras with, before Keras is imported."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

from keras_cudnn import rules
from keras_cudnn.rules import CommandError

# Quickest to import first.
FRAMEWORKS = ("jax", "torch", "tensorflow")


def choose() -> str | None:
    """Returns the user's backend if it is installed, or else one that is."""
    if named := os.environ.get("KERAS_BACKEND"):
        if _is_installed(named):
            return named
        # pipx and pre-commit pass the variable on, but not the framework.
        if named in (*FRAMEWORKS, "numpy", "openvino"):
            return None
        raise CommandError(
            f"KERAS_BACKEND is {named!r}, which is not installed. Unset it, "
            "or pass --backend for another backend's verdict."
        )
    # Keras writes "tensorflow" to its settings whether that is there or not.
    names = (_configured(), *FRAMEWORKS, "openvino")
    return next(filter(_is_installed, names), None)


def assume() -> str:
    """Returns the backend to judge for when this machine cannot be asked."""
    names = (os.environ.get("KERAS_BACKEND") or choose(), _configured())
    return next((n for n in names if n and n in FRAMEWORKS), "tensorflow")


def why_keras_cannot_start() -> str | None:
    if rules.patched_keras() is None:
        return "the installed Keras is not the patched one"
    if choose() is None:
        named = os.environ.get("KERAS_BACKEND")
        missing = f"the {named} backend is not installed"
        return missing if named else "no framework is here"
    return None


def start_keras() -> None:
    os.environ["KERAS_BACKEND"] = backend = str(choose())
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        import keras  # noqa: F401
    except ImportError as error:
        raise CommandError(
            f"Keras does not start with {backend} ({error}). A check with "
            "--backend needs no framework."
        ) from error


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
