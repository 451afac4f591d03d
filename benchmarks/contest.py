"""Checks and times the contenders for one case, one at a time."""

import dataclasses
import sys
import time
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.results import Row
from benchmarks.settings import Settings
from benchmarks.worker.failures import CallFailed
from benchmarks.workers import Worker

# Relative to an array's largest value.
_TOLERANCES = {"float32": 1e-4, "mixed_float16": 3e-2, "mixed_bfloat16": 0.2}
# A GPU may multiply in TensorFloat-32, which keeps about three digits.
_GPU_TOLERANCE = 1e-2


@dataclasses.dataclass(frozen=True)
class Bench:
    """One backend's workers."""

    backend: str
    device: str
    build: Worker
    stock: Worker
    settings: Settings

    @property
    def takes_all(self) -> bool:
        return self.settings.full or bool(self.settings.only)

    def chosen(self, cases: Iterable[Case], *names: str) -> Iterator[Case]:
        """Keeps a case if its labels and `names` hold every `--only` word."""
        for case in cases:
            if {*case.labels.values(), *names} >= set(self.settings.only):
                yield case


def rotated(names: Sequence[str], turn: int) -> list[str]:
    return [names[(turn + i) % len(names)] for i in range(len(names))]


def largest_error(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> float:
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return np.inf
    errors = [
        np.abs(a - e).max() / (np.abs(e).max() or 1)
        for a, e in zip(actual, expected)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


class Contest:
    def __init__(
        self, bench: Bench, labels: dict[str, str], unit: str = "ms"
    ) -> None:
        self.row = Row({"backend": bench.backend} | labels, bench.device, unit)
        self._bench = bench
        self._entered: list[str] = []
        self._round = -1
        print(f"  {self.row.place}", file=sys.stderr, flush=True)
        bench.build("clear")
        bench.stock("clear")

    @property
    def contenders(self) -> list[str]:
        return [n for n in self._entered if n not in self.row.failures]

    def ask(self, name: str, request: str, *arguments: Any) -> Any:
        """Returns `None`, and records why, if the contender fails."""
        is_stock = name.startswith("stock")
        worker = self._bench.stock if is_stock else self._bench.build
        try:
            return worker(request, name, *arguments)
        except CallFailed as failure:
            self.row.fail(name, str(failure))
            return None

    def enter(self, name: str, kind: str, *arguments: Any) -> None:
        """Builds a contender and warms it up."""
        self._entered.append(name)
        for key, value in (
            self.ask(name, "prepare", kind, *arguments) or {}
        ).items():
            if value:
                self.row.details.setdefault(key, {})[name] = value

    def withdraw(self, name: str) -> None:
        self._entered.remove(name)

    def check_against(self, reference: str, *names: str) -> None:
        """Disqualifies each contender whose results are not the reference's."""
        if reference not in self.contenders:
            return
        expected = self.ask(reference, "results")
        tolerance = _TOLERANCES[self.row.labels.get("dtype", "float32")]
        if self.row.device != "cpu":
            tolerance = max(tolerance, _GPU_TOLERANCE)
        for name in names:
            actual = name in self.contenders and self.ask(name, "results")
            if not (actual and expected):
                continue
            error = largest_error(actual, expected)
            if error > tolerance:
                self.row.fail(name, f"differs from {reference} by {error:.1e}")
            else:
                self.row.details.setdefault("error", {})[name] = error

    def turns(self, rounds: int) -> Iterator[str]:
        for _ in range(rounds):
            self._round += 1
            for name in rotated(self.contenders, self._round):
                time.sleep(self._bench.settings.pause_seconds)
                yield name

    def measure_time(self, turn_seconds: float = 0) -> None:
        settings = self._bench.settings
        budget = turn_seconds or settings.turn_seconds
        for name in self.turns(settings.rounds):
            if seconds := self.ask(name, "time", budget):
                self.row.record(name, seconds * 1e3)


def against_stock(bench: Bench, case: Case) -> Contest:
    contest = Contest(bench, case.labels)
    contest.enter("build", "layer", case)
    contest.enter("stock", "layer", case)
    contest.check_against("stock", "build")
    return contest
