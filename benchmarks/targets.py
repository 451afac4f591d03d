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
    # Maps a label to the values that the target covers, separated by spaces.
    # A row that lacks the label counts as having the value "default".
    only: dict[str, str] = dataclasses.field(default_factory=dict)

    def covers(self, row: Row) -> bool:
        return self.device in (None, row.device) and all(
            row.labels.get(label, "default") in values.split()
            for label, values in self.only.items()
        )


class Verdict(NamedTuple):
    title: str
    goal: str
    status: str
    worst: float | None
    where: str
    cases: int


GPU_OVER_STOCK, GPU_OVER_TORCH, BLOCKED_OVER_CUDNN = 1.1, 1.15, 1.5
# cuDNN cannot train these.
BLOCKED_CELLS = ("LSTM-relu", "LSTM-recurrent_dropout", "GRU-reset_before")
_MASKED_TORCH = {"backend": "torch", "mask": "masked"}
_PADDED = {"mask": "left right", "measure": "default", "call": "default"}
_PADDED_TORCH = _PADDED | {"backend": "torch"}


def _padding(title: str, ratio: str, limit: float, **only: str) -> Target:
    return Target(title, "padding", ratio, limit, device="cpu", only=only)


def _gpu(title: str, rival: str, limit: float, **only: str) -> Target:
    return Target(title, "gpu", f"build/{rival}", limit, False, "gpu", only)


def _job(title: str, ratio: str, limit: float, measure: str) -> Target:
    return Target(title, "jobs", ratio, limit, only={"measure": measure})


def _payoff(title: str, limit: float, **only: str) -> Target:
    return Target(title, "payoff", "tuned/default", limit, False, "cpu", only)


TARGETS = (
    _job("Whole job: time / stock", "build/stock", 1.1, "time"),
    _job(
        "Whole job: peak memory / (1.25 stock + 16 MiB)",
        "build/allowed",
        1,
        "peak",
    ),
    _job(
        "Growth over the trials / (1.25 stock + 16 MiB)",
        "build/allowed",
        1,
        "growth",
    ),
    _payoff("Padded JAX: tuned / default", 0.55, backend="jax", **_PADDED),
    _payoff(
        "Padded TensorFlow: tuned / default",
        0.6,
        backend="tensorflow",
        **_PADDED,
    ),
    # The XLA loop is worth keeping only if it gains 1.3 times.
    _payoff("TensorFlow forecaster: tuned / default", 0.77, cell="forecaster"),
    Target(
        "fit on torch / stock",
        "fit",
        "build/stock",
        0.4,
        device="cpu",
        only={"backend": "torch"},
    ),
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
    Target("This build / stock, worst cell", "sweep", "build/stock", 1.1),
    Target(
        "Peak memory / (1.25 stock + 16 MiB)",
        "footprint",
        "build/allowed",
        1,
        only={"measure": "peak"},
    ),
    Target(
        "Growth over changing shapes / (1.25 stock + 16 MiB)",
        "footprint",
        "build/allowed",
        1,
        only={"measure": "growth"},
    ),
    _padding(
        "Padded torch / faster torch.nn, inference",
        "build/faster",
        0.8,
        mode="inference",
        **_PADDED_TORCH,
    ),
    _padding(
        "Padded torch / faster torch.nn, training",
        "build/faster",
        0.75,
        mode="training",
        **_PADDED_TORCH,
    ),
    _padding(
        "Any other mask / unmasked torch.nn",
        "build/dense",
        1.25,
        backend="torch",
        mask="masked full",
    ),
    _padding(
        "relu or recurrent dropout / torch.nn.LSTM",
        "build/dense",
        1.9,
        cell="LSTM-relu LSTM-recurrent_dropout",
    ),
    _padding(
        "RNN(cell) and stacked cells / torch.nn",
        "build/dense",
        1.3,
        cell="RNN-LSTMCell RNN-GRUCell stacked-LSTMCell",
    ),
    _padding("SimpleRNN / torch.nn.RNN", "build/dense", 1.5, cell="SimpleRNN"),
    _padding(
        "Padded JAX and TensorFlow, without autotuning / stock",
        "build/stock",
        1.1,
        backend="jax tensorflow",
        **_PADDED,
    ),
    _padding(
        "Repeated eager JAX call / the loop's",
        "build/stock",
        0.06,
        call="eager",
    ),
    _padding("A mask without padding / stock", "build/stock", 1.1, mask="full"),
    _padding(
        "Padded, ten times the steps: time and memory",
        "build x10/build",
        12,
        measure="time memory",
    ),
    _gpu("On a GPU: this build / stock", "stock", GPU_OVER_STOCK),
    _gpu(
        "On a GPU: unmasked / torch.nn",
        "dense",
        GPU_OVER_TORCH,
        cell="LSTM GRU Bidirectional-LSTM",
    ),
    _gpu(
        "On a GPU: what cuDNN cannot run / torch.nn",
        "dense",
        BLOCKED_OVER_CUDNN,
        cell=" ".join(BLOCKED_CELLS),
    ),
    _gpu("On a GPU: masked / packed torch.nn", "packed", GPU_OVER_TORCH),
    Target("Tuned / best fixed choice", "autotune", "tuned/best", 1.1),
    Target(
        "Stock / tuned, TensorFlow small inference",
        "autotune",
        "stock/tuned",
        3,
        at_least=True,
        only={"backend": "tensorflow", "shape": "small", "mode": "inference"},
    ),
    Target("Deciding / smallest layer call", "deciding", "decide/call", 0.03),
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
