"""Gives each saved recurrent layer a live, unbuilt twin to ask about.

Only a live layer can tell what it would run on with this machine's backend.
The twin is made from the few plain arguments that decide that, so nothing
that the file names is imported or called.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from keras.src import layers
from keras.src.api_export import get_symbol_from_name
from keras.src.layers.layer import Layer
from keras.src.utils.cudnn_report import saved_architecture
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import CELL_TYPES
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu


def read(source: str | os.PathLike[str], machine: NvidiaGpu) -> Part:
    """Returns a saved model's parts, with twins if `machine` needs them."""
    root = saved_architecture.from_file(source)
    if not machine.is_assumed:
        # Making a layer takes far longer than reading one.
        make = functools.cache(_built_in)
        for part in root.walk():
            if part.kind in ("LSTM", "GRU", "SimpleRNN", "RNN"):
                part.layer = _twin(part, make)
    return root


def _twin(part: Part, make: Callable[..., Layer]) -> Layer | None:
    """Returns `None` for a custom cell, and for a layer that holds one."""
    kind = str(part.kind)
    if kind not in (*CELL_TYPES, "RNN", "StackedRNNCells"):
        return None
    names = list(saved_architecture.DEFAULTS.get(kind, ()))
    arguments = {name: part.option(name) for name in names}
    arguments["dtype"] = part.option("compute_dtype")
    if not kind.endswith(("Cell", "Cells")):
        arguments["unroll"] = bool(part.option("unroll"))
        arguments["stateful"] = bool(part.option("stateful"))
    if kind in CELL_TYPES:
        return make(kind, units=part.option("units"), **arguments)
    cells = [_twin(child, make) for child in part.children]
    if not cells or None in cells:
        return None
    cell = cells[0] if kind == "RNN" else cells
    return getattr(layers, kind)(cell, name="saved", **arguments)


def _built_in(kind: str, **arguments: Any) -> Layer:
    for name in arguments.keys() & {"activation", "recurrent_activation"}:
        arguments[name] = _activation(arguments[name])
    # That layer would refuse to be made, and it runs as "auto" does.
    if arguments.get("use_cudnn") == "require_compatible":
        arguments["use_cudnn"] = "auto"
    return getattr(layers, kind)(seed=0, name="saved", **arguments)


def _activation(name: str) -> Callable[..., Any]:
    def custom(x: Any) -> Any:
        raise NotImplementedError(f"A saved activation is never run: {name!r}")

    custom.__name__ = name
    known = get_symbol_from_name(f"keras.activations.{name}")
    return known or custom
