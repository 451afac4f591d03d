"""The measurements of one case, and the statistic that compares them."""

import dataclasses
import statistics
from typing import Any

STATISTIC = (
    "Contenders take turns, in rotating order. A round's sample is one whole "
    "job, or else the fastest call of a turn. A value is the median over the "
    "rounds, and a ratio is the median of the rounds' ratios."
)
# cuDNN cannot train the layers with these labels.
BLOCKED_CELLS = ("LSTM-relu", "LSTM-recurrent_dropout", "GRU-reset_before")


@dataclasses.dataclass
class Row:
    labels: dict[str, str]
    device: str
    unit: str = "ms"
    samples: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    ratios: dict[str, float] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def place(self) -> str:
        return " ".join(self.labels.values())

    @property
    def medians(self) -> dict[str, float]:
        return {k: statistics.median(v) for k, v in self.samples.items()}

    @property
    def is_broken(self) -> bool:
        """Stock Keras is known to fail on some inputs. Nothing else may."""
        return bool(self.failures.keys() - {"stock"})

    def record(self, name: str, sample: float) -> None:
        self.samples.setdefault(name, []).append(sample)

    def fail(self, name: str, reason: str) -> None:
        self.failures[name] = reason
        self.samples.pop(name, None)

    def compare(self, top: str, bottom: str) -> None:
        """Pairs the samples by round, which cancels a drift in speed."""
        if top in self.samples and bottom in self.samples:
            pairs = zip(self.samples[top], self.samples[bottom], strict=True)
            if ratios := [a / b for a, b in pairs if b]:
                self.ratios[f"{top}/{bottom}"] = statistics.median(ratios)


Sections = dict[str, list[Row]]
