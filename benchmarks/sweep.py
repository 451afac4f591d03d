"""Searches many shapes and options for a call that is slower than stock."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Case
from benchmarks.cases import grid
from benchmarks.contest import Bench
from benchmarks.contest import against_stock
from benchmarks.results import Row

_VARIANTS: list[dict[str, Any]] = [
    {},
    {"state": "stateful"},
    {"mask": "right"},
    {"dtype": "mixed_float16"},
    {"mask": "masked", "returns": "last"},
    {"dtype": "mixed_bfloat16", "mask": "left"},
    {"returns": "last"},
    {"mask": "full", "state": "stateful"},
    {"dtype": "mixed_bfloat16", "state": "stateful", "returns": "last"},
    # torch always runs eagerly, so it leaves out the variants from here on.
    {"call": "eager", "state": "stateful"},
    {"call": "eager", "mask": "right"},
    # Only TensorFlow can trace a call whose sizes are unknown.
    {"call": "dynamic"},
    {"call": "dynamic", "mask": "left", "returns": "last"},
]
# For each backend: how many variants apply, and how many a default run takes
# for each cell, shape and mode.
_SHARE = {"torch": (9, 2), "jax": (11, 1), "tensorflow": (13, 1)}
# Above this much work, a default run uses float32. A CPU without half-precision
# arithmetic would need seconds for each call.
_HALF_PRECISION_WORK = 2e7


def sweep_cases(bench: Bench) -> Iterator[Case]:
    count, taken = _SHARE[bench.backend]
    for index, plain in enumerate(grid(bench.settings.sweep)):
        for offset in range(count if bench.takes_all else taken):
            case = plain._replace(**_VARIANTS[(index * taken + offset) % count])
            is_cheap = case.shape.work < _HALF_PRECISION_WORK
            if not (bench.takes_all or is_cheap):
                case = case._replace(dtype="float32")
            yield case


def sweep(bench: Bench) -> Iterator[Row]:
    for case in bench.chosen(sweep_cases(bench)):
        contest = against_stock(bench, case)
        contest.measure_time(bench.settings.sweep_turn_seconds)
        contest.row.compare("build", "stock")
        yield contest.row
