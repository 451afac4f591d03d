"""Checks and times the contenders for one case, one at a time."""

import dataclasses
import sys
import time
from collections.abc import Iterator
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.processes import CallFailed
from benchmarks.processes import Worker
from benchmarks.results import Row
from benchmarks.settings import Settings

# Relative to an array's largest value. A GPU multiplies in TensorFloat-32.
_CPU_TOLERANCE = 1e-4
_GPU_TOLERANCE = 1e-2


@dataclasses.dataclass(frozen=True)
class Bench:
    """One backend's workers."""

    backend: str
    device: str
    build: Worker
    stock: Worker
    settings: Settings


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
        print(f"  {self.row.place}", file=sys.stderr, flush=True)
        bench.build.ask("clear")
        bench.stock.ask("clear")

    @property
    def contenders(self) -> list[str]:
        return [n for n in self._entered if n not in self.row.failures]

    def ask(self, name: str, request: str, *arguments: Any) -> Any:
        """Returns `None`, and records why, if the contender fails."""
        worker = self._bench.stock if name == "stock" else self._bench.build
        try:
            return worker.ask(request, name, *arguments)
        except CallFailed as failure:
            self.row.fail(name, str(failure))
            return None

    def enter(self, name: str, kind: str, *arguments: Any) -> None:
        """Builds a contender and warms it up."""
        self._entered.append(name)
        if runtime := self.ask(name, "prepare", kind, *arguments):
            self.row.details.setdefault("runtime", {})[name] = runtime

    def check_against_stock(self, *names: str) -> None:
        """Disqualifies those whose outputs or gradients are not stock's."""
        if "stock" not in self.contenders:
            return
        expected = self.ask("stock", "results")
        on_cpu = self.row.device == "cpu"
        for name in names:
            actual = name in self.contenders and self.ask(name, "results")
            if not (actual and expected):
                continue
            error = largest_error(actual, expected)
            if error > (_CPU_TOLERANCE if on_cpu else _GPU_TOLERANCE):
                self.row.fail(name, f"differs from stock by {error:.1e}")
            else:
                self.row.details.setdefault("error", {})[name] = error

    def turns(self, rounds: int) -> Iterator[str]:
        for turn in range(rounds):
            for name in rotated(self.contenders, turn):
                time.sleep(self._bench.settings.pause_seconds)
                yield name

    def measure_time(self) -> None:
        settings = self._bench.settings
        for name in self.turns(settings.rounds):
            if seconds := self.ask(name, "time", settings.turn_seconds):
                self.row.record(name, seconds * 1e3)

    def measure_memory(self) -> None:
        for name in self.contenders:
            if size := self.ask(name, "peak_memory"):
                self.row.record(name, size / 2**20)
