"""A model as a plain tree of parts, whether live or in a file."""

import dataclasses
from collections.abc import Iterator
from collections.abc import Mapping
from typing import Any

from keras.src.api_export import get_name_from_symbol
from keras.src.layers.layer import Layer

RECURRENT = frozenset(
    "RNN LSTM GRU SimpleRNN ConvLSTM1D ConvLSTM2D ConvLSTM3D".split()
)


@dataclasses.dataclass(eq=False)
class Part:
    """A model, a layer or a cell.

    `kind` names the Keras class that it is or extends, and is `None` for one
    written from scratch. `saved` is its config, if it comes from a file.
    """

    path: str
    type_name: str
    kind: str | None
    layer: Layer | None = None
    saved: Mapping[str, Any] | None = None
    children: list["Part"] = dataclasses.field(default_factory=list)

    def option(self, name: str) -> Any:
        """Returns a constructor argument, or `None`."""
        if self.saved is not None:
            return self.saved.get(name)
        return getattr(self.layer, name, None)

    def walk(self) -> Iterator["Part"]:
        """Yields this part and those below it, each once."""
        pending, seen = [self], set()
        while pending:
            if (part := pending.pop()) not in seen:
                seen.add(part)
                yield part
                pending += reversed(part.children)


def from_layer(root: Layer) -> Part:
    parts: dict[int, Part] = {}

    # `layer.path` is `None` until the layer is built.
    def visit(layer: Layer, path: str) -> Part:
        if id(layer) not in parts:
            part = Part(path, type(layer).__name__, _kind(layer), layer)
            parts[id(layer)] = part
            for child in layer._layers:
                part.children.append(visit(child, f"{path}/{child.name}"))
        return parts[id(layer)]

    return visit(root, root.name)


def _kind(layer: Layer) -> str | None:
    if layer._obj_type() == "Functional":
        return "Functional"
    name = next(filter(get_name_from_symbol, type(layer).__mro__)).__name__
    return None if name in ("Layer", "Model", "Wrapper") else name
