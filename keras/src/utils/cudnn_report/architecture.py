"""A model as a plain tree of parts, whether it is live or in a file."""

import collections
import dataclasses
from collections.abc import Iterator
from collections.abc import Mapping
from typing import Any

from keras.src import api_export
from keras.src.backend.common.cudnn import Blocker

RECURRENT = frozenset(
    "RNN LSTM GRU SimpleRNN ConvLSTM1D ConvLSTM2D ConvLSTM3D".split()
)
# These run code from outside Keras, which no report can look into.
FOREIGN = dict.fromkeys(
    ("FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"),
    Blocker(
        "config",
        "not_examined",
        "It runs code from outside Keras.",
        "Check the model that it wraps by itself.",
    ),
)
# Each layer's path repeats its parent's, so a longer one loses its middle.
_MAX_PARENT = 160
_NOT_BUILT = Blocker(
    "config",
    "not_built",
    "It is not built, and its build() may create recurrent layers.",
    "Call the model once, or build it, first.",
)


def unique_path(parent: str, name: str, uses: collections.Counter[str]) -> str:
    """Tells apart layers with the same path, as in "lstm" and "lstm#2"."""
    if len(parent) > _MAX_PARENT:
        parent = f"{parent[: _MAX_PARENT // 2]}...{parent[-_MAX_PARENT // 2 :]}"
    path = f"{parent}/{name}" if parent else name
    while uses[path]:
        uses[path] += 1
        path = f"{path}#{uses[path]}"
    uses[path] = 1
    return path


@dataclasses.dataclass(eq=False)
class Part:
    """A model, a layer or a cell.

    `kind` names the Keras class that it is or extends, and is `None` for a
    class written from scratch. A live part has its `layer`, and a part from a
    file has its `saved` config.
    """

    path: str
    type_name: str
    kind: str | None
    layer: Any = None
    saved: Mapping[str, Any] | None = None
    children: list["Part"] = dataclasses.field(default_factory=list)
    # All that a file has for it, with the arguments as they are written there.
    entry: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Why it may hold recurrent layers that are not among its children.
    why_unknown: Blocker | None = None
    # The file that a whole model was read from.
    file: str | None = None
    # That file's format, if Keras 3 cannot load it.
    foreign_format: str = ""
    # The argument that a whole model is compiled with: a bool or `"auto"`.
    jit_compile: bool | str = False
    # Whether it was made after `compile()`, which then did not consider it.
    is_late: bool = False

    @property
    def is_custom(self) -> bool:
        """Whether the user wrote its class, even on top of one of Keras's."""
        if self.saved is not None:
            return self.kind is None
        return not type(self.layer).__module__.startswith(
            ("keras.src.layers.", "keras.src.models.")
        )

    def option(self, name: str) -> Any:
        """Returns a constructor argument, or `None`."""
        if self.saved is not None:
            return self.saved.get(name)
        return getattr(self.layer, name, None)

    def cells(self) -> list["Part"]:
        """Returns the cells that a recurrent layer runs, first to last.

        A saved `LSTM` lists no cell, and holds the cell's arguments itself.
        """
        holds_cells = self.kind in ("RNN", "StackedRNNCells")
        if holds_cells and self.children:
            return [cell for child in self.children for cell in child.cells()]
        if self.kind in ("LSTM", "GRU", "SimpleRNN"):
            cell = self.option("cell")
            return [c for c in self.children if c.layer is cell] or [self]
        return [self]

    def walk(self) -> Iterator["Part"]:
        """Yields this part and those below it, each once."""
        pending, seen = [self], set()
        while pending:
            if (part := pending.pop()) not in seen:
                seen.add(part)
                yield part
                pending += reversed(part.children)


def from_layer(root: Any) -> Part:
    """Returns the parts of a model or a layer that is in memory."""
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
    if hasattr(root, "_requested_jit_compile"):
        asked = root._requested_jit_compile
        top.jit_compile = jit_setting(asked, root.run_eagerly)
        if known := getattr(root, "_compiled_trainable_state", None):
            for key in parts.keys() - set(map(id, known)):
                parts[key].is_late = True
    return top


def jit_setting(jit_compile: Any, run_eagerly: Any) -> bool | str:
    """Returns `True`, `False` or `"auto"` for these arguments of `compile`."""
    if run_eagerly:
        return False
    return "auto" if jit_compile in (None, "auto") else bool(jit_compile)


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
    return not api_export.get_name_from_symbol(builder)


def _kind(layer: Any) -> str | None:
    # Saved files must stay readable without the rest of Keras.
    from keras.src.layers.layer import Layer

    if not isinstance(layer, Layer):
        return None
    if layer._obj_type() == "Functional":
        return "Functional"
    public = filter(api_export.get_name_from_symbol, type(layer).__mro__)
    name = next(public).__name__
    return None if name in ("Layer", "Model", "Wrapper") else name
