"""The values of a layer's `use_cudnn`, and what follows from setting it."""

import numbers
from typing import Any

import numpy as np

from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.layers.rnn.glue.protocols import RecurrentLayer

CHOICES = ("auto", True, False, "require_compatible")


def standardize_use_cudnn(value: Any) -> bool | str:
    if isinstance(value, (np.bool_, numbers.Integral)) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value in CHOICES:
        return value
    raise ValueError(
        f"Argument `use_cudnn` must be one of {CHOICES}. "
        f"Received: use_cudnn={value!r}"
    )


def set_use_cudnn(layer: RecurrentLayer, value: bool | str) -> None:
    """Also updates `supports_jit`, and checks `"require_compatible"`."""
    if getattr(layer, "_cudnn_cell_type", None) is None:
        layer.use_cudnn = value
        return
    was_kept_from_xla = hasattr(layer, "use_cudnn") and _keeps_from_xla(layer)
    layer.use_cudnn = value
    # A user may have set `supports_jit` by hand. It stays, unless the new value
    # is what gives the layer a kernel, or takes it away.
    if _keeps_from_xla(layer) != was_kept_from_xla:
        layer.supports_jit = not _keeps_from_xla(layer)
    if value == "require_compatible":
        if blockers := _config_blockers(layer, training=True):
            raise cudnn.blocked_error(
                f"{cudnn.label(layer)} has use_cudnn='require_compatible', "
                "but its configuration rules out cuDNN",
                blockers,
                "Pass use_cudnn='auto' to accept a slower implementation.",
            )


def _config_blockers(
    layer: RecurrentLayer, training: bool
) -> list[cudnn.Blocker]:
    blockers = layer._cudnn_blockers(layer.cell, training)
    return [blocker for blocker in blockers if blocker.kind == "config"]


def _keeps_from_xla(layer: RecurrentLayer) -> bool:
    """Whether `layer` gets a GPU kernel, which XLA cannot compile.

    One that gets it only in inference counts too, as with recurrent dropout.
    """
    return (
        config.backend() == "tensorflow"
        and bool(layer.use_cudnn)
        and not _config_blockers(layer, training=False)
        and backend.rnn._is_gpu_available()
    )
