"""Turns a model that is in memory into parts."""

import collections
from typing import Any

from keras.src.api_export import get_name_from_symbol
from keras.src.backend.common.cudnn import Blocker
from keras.src.layers.layer import Layer
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.cudnn_report import compilation
from keras.src.utils.cudnn_report.architecture import FOREIGN
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.architecture import unique_path

_NOT_BUILT = Blocker(
    "config",
    "not_built",
    "It is not built, and its build() may create recurrent layers.",
    "Call the model once, or build it, first.",
)


def from_layer(root: Layer) -> Part:
    parts: dict[int, Part] = {}
    uses: collections.Counter[str] = collections.Counter()

    # Paths are made here, since `layer.path` is `None` until a layer is built.
    def visit(layer: Any, parent: str, name: str) -> Part:
        if id(layer) not in parts:
            path = unique_path(parent, name, uses)
            part = Part(path, type(layer).__name__, _kind(layer), layer)
            parts[id(layer)] = part
            part.why_unknown = FOREIGN.get(str(part.kind))
            if _may_create_layers(part):
                part.why_unknown = _NOT_BUILT
            for child in _children(part):
                name = getattr(child, "name", type(child).__name__)
                part.children.append(visit(child, path, name))
        return parts[id(layer)]

    top = visit(root, "", root.name)
    if isinstance(root, BaseTrainer):
        asked = root._requested_jit_compile
        top.jit_compile = compilation.setting(asked, root.run_eagerly)
        if known := getattr(root, "_compiled_trainable_state", None):
            for key in parts.keys() - set(map(id, known)):
                parts[key].is_late = True
    return top


def _children(part: Part) -> list[Any]:
    if part.kind == "StackedRNNCells":
        # A cell may come twice, and need not be a `Layer`.
        return list(part.layer.cells)
    return getattr(part.layer, "_layers", [])


def _may_create_layers(part: Part) -> bool:
    """Whether the user's own `build()` has yet to run."""
    if part.option("built") is not False or part.kind not in (
        None,
        "Sequential",
    ):
        return False
    builder = next(c for c in type(part.layer).__mro__ if "build" in vars(c))
    return not get_name_from_symbol(builder)


def _kind(layer: Any) -> str | None:
    if not isinstance(layer, Layer):
        return None
    if layer._obj_type() == "Functional":
        return "Functional"
    name = next(filter(get_name_from_symbol, type(layer).__mro__)).__name__
    return None if name in ("Layer", "Model", "Wrapper") else name
