"""A layer and the way to call it, as data. Nothing here imports Keras."""

from typing import NamedTuple

import numpy as np

from benchmarks.cases import make_mask

# Batch, steps, features and units. An implementation may depend on the size.
SIZES = {
    "step": (1, 1, 3, 4),
    "tiny": (3, 5, 3, 4),
    "short": (16, 4, 8, 32),
    "medium": (16, 24, 8, 32),
    "real": (32, 100, 64, 128),
}
MASKS = ("unmasked", "right", "left", "holes", "empty_rows", "full", "nothing")
RETURNS = ("all", "sequences", "last", "states")
# "dynamic" hides the batch size and the length from TensorFlow's trace.
CALLS = {
    "torch": ("eager",),
    "jax": ("compiled", "eager"),
    "tensorflow": ("compiled", "dynamic", "xla", "eager"),
    "numpy": ("eager",),
}


class Case(NamedTuple):
    # Python source, such as "LSTM()". The units, the `return_*` arguments and
    # the dtype are filled in from the other fields.
    layer: str
    mask: str = "unmasked"
    size: str = "medium"
    returns: str = "all"
    call: str = "eager"
    dtype: str = "float32"
    state: str = "default"
    # The name of a function in changes.py, applied to the built layer.
    change: str = "default"

    def __str__(self):
        defaults = self._field_defaults
        words = [v for k, v in self._asdict().items() if v != defaults.get(k)]
        return "-".join(words).replace(" ", "")

    def with_argument(self, argument):
        """Adds an argument to the layer, which must not be Bidirectional."""
        name, _, arguments = self.layer.partition("(")
        return self._replace(layer=f"{name}({argument}, {arguments}")


def mask_of(kind, batch, steps):
    if kind == "holes":
        mask = np.random.default_rng(3).random((batch, steps)) < 0.7
        mask[1:2] = False
    elif kind == "empty_rows":
        mask = make_mask("right", batch, steps)
        mask[::3] = False
    elif kind == "nothing":
        mask = np.zeros((batch, steps), bool)
    else:
        mask = make_mask(kind, batch, steps)
    return mask
