"""What is measured: the layers, shapes and modes, and their data."""

import itertools
from collections.abc import Sequence
from typing import Literal
from typing import NamedTuple

import numpy as np

Mode = Literal["inference", "training"]
# "masked" has holes, "left" and "right" are padded on that side, and "full" is
# a mask in which every step is valid.
Mask = Literal["unmasked", "masked", "left", "right", "full"]

CELLS = ("LSTM", "GRU")
MODES: tuple[Mode, ...] = ("inference", "training")
VALID_SHARE = 0.7


class Shape(NamedTuple):
    name: str
    batch: int
    steps: int
    features: int
    units: int

    @property
    def work(self) -> int:
        """The number of multiplications that one gate needs in a call."""
        inputs = self.features + self.units
        return self.batch * self.steps * inputs * self.units


class Case(NamedTuple):
    cell: str
    shape: Shape
    mode: Mode
    mask: Mask = "unmasked"
    dtype: str = "float32"
    # "default" is how `fit` and `predict` call a layer. "dynamic" also hides
    # the batch size and the length from TensorFlow's trace.
    call: Literal["default", "eager", "dynamic"] = "default"
    state: Literal["stateless", "stateful"] = "stateless"
    returns: Literal["sequences", "last"] = "sequences"

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def is_bidirectional(self) -> bool:
        return self.cell.startswith("Bidirectional")

    @property
    def labels(self) -> dict[str, str]:
        """Leaves out the options after `mask` that have their default."""
        fields = self._asdict() | {"shape": self.shape.name}
        return {
            name: value
            for name, value in fields.items()
            if name == "mask" or value != self._field_defaults.get(name)
        }


class Data(NamedTuple):
    inputs: np.ndarray
    upstream: np.ndarray
    mask: np.ndarray | None


def grid(
    shapes: Sequence[Shape],
    modes: Sequence[Mode] = MODES,
    masks: Sequence[Mask] = ("unmasked",),
    cells: Sequence[str] = CELLS,
) -> list[Case]:
    return [Case(*c) for c in itertools.product(cells, shapes, modes, masks)]


def make_data(case: Case) -> Data:
    """Gives every process the same arrays for the same case."""
    _, batch, steps, features, units = case.shape
    random = np.random.default_rng(0)
    time = (steps,) if case.returns == "sequences" else ()
    width = 2 * units if case.is_bidirectional else units
    return Data(
        random.standard_normal((batch, steps, features), "float32"),
        random.standard_normal((batch, *time, width), "float32"),
        make_mask(case.mask, batch, steps),
    )


def make_weights(
    shapes: Sequence[Sequence[int]], units: int
) -> list[np.ndarray]:
    """Uses the range of torch.nn's initializer, so no gate saturates."""
    random = np.random.default_rng(1)
    return [(2 * random.random(s, "float32") - 1) / units**0.5 for s in shapes]


def make_mask(kind: Mask, batch: int, steps: int) -> np.ndarray | None:
    if kind == "unmasked":
        return None
    if kind == "masked":
        return _awkward_mask(batch, steps)
    # The lengths are log-normal, like those of sentences. The longest row is
    # stretched so that it has no padding.
    random = np.random.default_rng(2)
    lengths = np.ceil(steps * random.lognormal(-1.65, 0.7, batch))
    lengths[slice(None) if kind == "full" else lengths.argmax()] = steps
    mask = np.arange(steps) < lengths[:, None]
    return mask[:, ::-1].copy() if kind == "left" else mask


def _awkward_mask(batch: int, steps: int) -> np.ndarray:
    """Has left padding and holes. With several rows, the last is empty."""
    random = np.random.default_rng(2)
    mask = np.zeros((batch, steps), bool)
    for row in mask[:-1] if batch > 1 else mask:
        share = VALID_SHARE + (random.uniform(-0.2, 0.2) if batch > 1 else 0)
        valid = max(1, round(share * steps))
        padding = (steps - valid + 1) * 2 // 3
        row[random.choice(range(padding, steps), valid, replace=False)] = True
    return mask
