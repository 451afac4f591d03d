"""The sections that compare this build with stock Keras on many cases."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import CELLS
from benchmarks.cases import Case
from benchmarks.cases import grid
from benchmarks.contest import Bench
from benchmarks.contest import Contest
from benchmarks.contest import against_stock
from benchmarks.contest import at_ten_times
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
_PLAIN_CELLS = ("RNN-LSTMCell", "RNN-GRUCell", "stacked-LSTMCell", "SimpleRNN")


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
        contest.settle("sweep", bench.settings.sweep_turn_seconds)
        yield contest.row


def padding_cases(bench: Bench) -> Iterator[Case]:
    medium, wide = bench.settings.medium, bench.settings.wide
    shapes = [medium, wide] if bench.takes_all else [medium]
    padded = grid([medium, wide], masks=["right", "left"])
    for index, case in enumerate(padded):
        # A default run pads each case on one side only. This pattern still
        # gives every cell, shape and mode both sides.
        if bench.takes_all or index.bit_count() % 2 == 0:
            yield case
    yield from grid(shapes, masks=["full"])
    if bench.backend == "torch":
        yield from grid(shapes, masks=["masked"])
        yield from grid(shapes, cells=_PLAIN_CELLS)
        blocked = ["LSTM-relu", "LSTM-recurrent_dropout"]
        yield from grid(shapes, ["training"], cells=blocked)
    if bench.backend == "jax":
        for case in grid(shapes, ["inference"], ["unmasked", "right"]):
            yield case._replace(call="eager")


def padding(bench: Bench) -> Iterator[Row]:
    for case in bench.chosen(padding_cases(bench)):
        contest = against_stock(bench, case)
        is_padded = case.mask in ("left", "right")
        if is_padded:
            contest.enter("products", "products", case)
        if bench.backend == "torch":
            contest.enter("dense", "dense", case)
            if is_padded:
                contest.enter("packed", "packed", case)
        contest.settle("padding", bench.settings.turn_seconds)
        first = contest.row.details.get("first_call_seconds", {})
        if first.keys() >= {"build", "stock"}:
            contest.row.ratios["first call"] = first["build"] / first["stock"]
        yield contest.row
    cells = CELLS if bench.takes_all else CELLS[:1]
    longer = grid([bench.settings.medium], ["training"], ["right"], cells)
    for case in bench.chosen(longer, "x10"):
        yield from at_ten_times(bench, case, bench.settings.first_rounds)


def footprint_cases(bench: Bench) -> Iterator[Case]:
    medium, long = bench.settings.medium, bench.settings.long
    last_only = [
        *grid([long], ["inference"], ["unmasked", "masked"]),
        Case("LSTM", long, "inference", "right"),
        Case("LSTM-relu", long, "inference", "masked"),
        Case("GRU-reset_before", long, "inference"),
    ]
    for case in [
        *(case._replace(returns="last") for case in last_only),
        *grid([medium], masks=["unmasked", "right"]),
        *grid([medium], ["training"], ["masked"]),
    ]:
        # A default run takes only the longer case. It is the harder one,
        # because the allowance of 16 MiB is a smaller share of its memory.
        if bench.takes_all:
            yield case
        yield case.ten_times_longer()


def footprint(bench: Bench) -> Iterator[Row]:
    for case in bench.chosen(footprint_cases(bench)):
        contest = Contest(bench, case.labels | {"measure": "peak"}, "MiB")
        yield _within_allowance(contest, "layer", case)
    for case in bench.chosen(_changing_cases(bench), "changing"):
        # Stock Keras is slow with a mask, and JAX compiles for each shape.
        slow = 5 if case.mask != "unmasked" else 1
        fewer = 40 if bench.backend == "jax" else slow
        calls = max(2, bench.settings.changing_calls // fewer)
        labels = case.labels | {"shape": "changing", "measure": "growth"}
        contest = Contest(bench, labels, "MiB")
        contest.row.details["calls"] = calls
        yield _within_allowance(contest, "changing", case, calls)


def _changing_cases(bench: Bench) -> Iterator[Case]:
    shape = bench.settings.long._replace(batch=64, steps=39)
    for case in grid([shape], ["training"], ["unmasked", "right"], ["LSTM"]):
        if bench.backend == "jax":
            yield case._replace(call="eager", mode="inference")
        elif bench.backend == "tensorflow":
            yield case._replace(call="dynamic")
        else:
            yield case


def allowed_mib(stock_mib: float) -> float:
    return 1.25 * stock_mib + 16


def _within_allowance(contest: Contest, kind: str, *arguments: Any) -> Row:
    for name in ("build", "stock"):
        contest.enter(name, kind, *arguments)
    contest.measure_memory("resident_peak")
    compare_with_allowance(contest.row)
    return contest.row


def compare_with_allowance(row: Row) -> None:
    for size in row.samples.get("stock", []):
        row.record("allowed", allowed_mib(size))
    row.compare("build", "allowed")
