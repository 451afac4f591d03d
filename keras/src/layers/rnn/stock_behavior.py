"""Tells whether anyone could notice that a layer's call was skipped."""

from collections.abc import Iterable
from typing import Any

# A `torch.nn.Module` keeps its hooks in these dictionaries.
HOOKS = (
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
)


class StockBehavior:
    """Remembers some methods of a class, as Keras defines them."""

    def __init__(self, cls: type, names: Iterable[str]) -> None:
        self.cls: Any = cls
        self._methods = {n: getattr(cls, n) for n in names if hasattr(cls, n)}

    def overridden(self, layer: Any) -> str | None:
        """Returns the first of those methods that `layer` has replaced."""
        cls, own = type(layer), layer.__dict__
        for name, method in self._methods.items():
            if name in own or getattr(cls, name, None) is not method:
                return name
        return None

    def deviation(self, layer: Any) -> str | None:
        """Says what calling `layer` does besides running those methods.

        Returns the end of a sentence about the layer, or `None` for nothing.
        """
        if name := self.overridden(layer):
            return f"defines its own `{name}`"
        if layer.activity_regularizer is not None:
            return "has an activity regularizer"
        if layer._calibration_capture or layer.quantization_mode:
            return "is quantized"
        if any([layer.__dict__.get(name) for name in HOOKS]):
            return "has a hook"
        return None
