"""What is measured: the layers, shapes and modes, and their data."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CELLS = ("LSTM", "GRU")
MODES = ("inference", "training")
VALID_SHARE = 0.7


class Shape(NamedTuple):
    name: str
    batch: int
    steps: int
    features: int
    units: int


class Case(NamedTuple):
    cell: str
    shape: Shape
    mode: str
    masked: bool

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def labels(self) -> dict[str, str]:
        return {
            "cell": self.cell,
            "shape": self.shape.name,
            "mode": self.mode,
            "mask": "masked" if self.masked else "unmasked",
        }


class Data(NamedTuple):
    inputs: np.ndarray
    upstream: np.ndarray
    mask: np.ndarray | None


def grid(
    shapes: Sequence[Shape], modes: Sequence[str], masks: Sequence[bool]
) -> list[Case]:
    return [Case(*c) for c in itertools.product(CELLS, shapes, modes, masks)]


def make_data(case: Case) -> Data:
    """Gives every process the same arrays for the same case."""
    _, batch, steps, features, units = case.shape
    random = np.random.default_rng(0)
    return Data(
        random.standard_normal((batch, steps, features), "float32"),
        random.standard_normal((batch, steps, units), "float32"),
        awkward_mask(batch, steps) if case.masked else None,
    )


def make_weights(shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Draws as torch.nn does, so that the gates do not saturate."""
    random = np.random.default_rng(1)
    bound = shapes[1][0] ** -0.5
    return [random.uniform(-bound, bound, s).astype("float32") for s in shapes]


def awkward_mask(batch: int, steps: int) -> np.ndarray:
    """Has left padding, holes and, unless it is the only one, an empty row."""
    random = np.random.default_rng(2)
    mask = np.zeros((batch, steps), bool)
    for row in mask[:-1] if batch > 1 else mask:
        share = VALID_SHARE + (random.uniform(-0.2, 0.2) if batch > 1 else 0)
        valid = max(1, round(share * steps))
        padding = (steps - valid + 1) * 2 // 3
        row[random.choice(range(padding, steps), valid, replace=False)] = True
    return mask
