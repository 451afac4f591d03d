"""The project's speed targets, and whether a run meets them."""

import dataclasses
from typing import NamedTuple

from benchmarks.results import Row
from benchmarks.results import Sections


@dataclasses.dataclass(frozen=True)
class Target:
    title: str
    section: str
    ratio: str
    limit: float
    at_least: bool = False
    device: str | None = None
    # For each label, the values that the target covers, apart by spaces.
    only: dict[str, str] = dataclasses.field(default_factory=dict)

    def covers(self, row: Row) -> bool:
        return self.device in (None, row.device) and all(
            row.labels.get(label) in values.split()
            for label, values in self.only.items()
        )


class Verdict(NamedTuple):
    title: str
    goal: str
    status: str
    worst: float | None
    where: str
    cases: int


_MASKED_TORCH = {"backend": "torch", "mask": "masked"}
TARGETS = (
    Target(
        "Masked torch / unmasked torch.nn, medium and large",
        "speed",
        "build/dense",
        1.25,
        device="cpu",
        only=_MASKED_TORCH | {"shape": "medium large"},
    ),
    Target(
        "Masked torch / unmasked torch.nn, small",
        "speed",
        "build/dense",
        2,
        device="cpu",
        only=_MASKED_TORCH | {"shape": "small"},
    ),
    Target(
        "Packed torch.nn.LSTM / masked LSTM, medium training",
        "speed",
        "packed/build",
        2,
        at_least=True,
        device="cpu",
        only=_MASKED_TORCH
        | {"cell": "LSTM", "shape": "medium", "mode": "training"},
    ),
    Target("Peak memory in training / torch.nn", "memory", "build/dense", 1.5),
    Target(
        "Ten times the steps: time",
        "scaling",
        "build x10/build",
        12,
        only={"measure": "time"},
    ),
    Target(
        "Ten times the steps: memory",
        "scaling",
        "build x10/build",
        12,
        only={"measure": "memory"},
    ),
    Target("This build / stock, any case", "speed", "build/stock", 1.05),
    Target(
        "On a GPU: masked torch / bare unmasked cuDNN",
        "speed",
        "build/dense",
        1.15,
        device="gpu",
        only=_MASKED_TORCH,
    ),
    Target("Tuned / best fixed choice", "autotune", "tuned/best", 1.1),
    Target(
        "Stock / tuned, TensorFlow small inference",
        "autotune",
        "stock/tuned",
        3,
        at_least=True,
        only={"backend": "tensorflow", "shape": "small", "mode": "inference"},
    ),
    Target("Deciding / smallest layer call", "deciding", "decide/call", 0.05),
    Target("Report on ten times the layers", "report", "x10/x1", 12),
)


def judge(target: Target, sections: Sections) -> Verdict:
    goal = f"{'>=' if target.at_least else '<='} {target.limit:g}"
    rows = [r for r in sections.get(target.section, []) if target.covers(r)]
    measured = [row for row in rows if target.ratio in row.ratios]
    status, worst, where = "not measured", None, ""
    if broken := [row for row in rows if row.is_broken]:
        status, where = "failed", broken[0].place
    elif measured:
        sign = -1 if target.at_least else 1
        row = max(measured, key=lambda row: sign * row.ratios[target.ratio])
        worst, where = row.ratios[target.ratio], row.place
        status = "met" if sign * worst <= sign * target.limit else "missed"
    return Verdict(target.title, goal, status, worst, where, len(measured))
