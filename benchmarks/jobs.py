"""The sections that time what a user waits for, compilation included."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.cases import MODES
from benchmarks.cases import Case
from benchmarks.cases import Shape
from benchmarks.cases import grid
from benchmarks.contest import Bench
from benchmarks.contest import Contest
from benchmarks.contest import largest_error
from benchmarks.contest import rotated
from benchmarks.results import Row
from benchmarks.worker.failures import CallFailed

JOBS = ("forecaster", "tagger", "TimeDistributed", "streaming", "trials")
# Relative to the largest prediction. Training magnifies rounding errors.
_TOLERANCE = 1e-2
# How much arithmetic (see `Shape.work`) one timed `fit` does. It takes about a
# second, so that the fixed cost of calling `fit` does not hide the layer's.
_WORK_PER_EPOCH = 2e9
_MOST_BATCHES = 64


def whole_jobs(bench: Bench) -> Iterator[Row]:
    """`bench`'s workers must serve each request in a new process."""
    workers = {"build": bench.build, "stock": bench.stock}
    for index, job in enumerate(JOBS):
        if not {job} >= set(bench.settings.only):
            continue
        print(f"  {bench.backend} {job}", file=sys.stderr, flush=True)
        outcomes: dict[str, list[Any]] = {name: [] for name in workers}
        failures = {}
        # The trials get half the rounds. One round already builds ten models,
        # and takes as long as all the other jobs together.
        rounds = bench.settings.job_rounds
        rounds = math.ceil(rounds / 2) if job == "trials" else rounds
        for turn in range(index, index + rounds):
            for name in rotated(list(workers), turn):
                try:
                    outcome = workers[name]("job", job, bench.settings.quick)
                    outcomes[name].append(outcome)
                except CallFailed as failure:
                    failures[name] = str(failure)
        yield from _job_rows(bench, job, outcomes, failures)


def _job_rows(
    bench: Bench,
    job: str,
    outcomes: dict[str, list[Any]],
    failures: dict[str, str],
) -> Iterator[Row]:
    errors = [
        largest_error(build["predictions"], stock["predictions"])
        for build, stock in zip(outcomes["build"], outcomes["stock"])
    ]
    if max(errors, default=0) > _TOLERANCE:
        failures["build"] = f"differs from stock by {max(errors):.1e}"
    for measure, unit in [("time", "s"), ("peak", "MiB"), ("growth", "MiB")]:
        labels = {"backend": bench.backend, "job": job, "measure": measure}
        row = Row(labels, bench.device, unit)
        for name, results in outcomes.items():
            for outcome in results:
                if (value := _measures(outcome).get(measure)) is not None:
                    row.record(name, value)
        for name, reason in failures.items():
            row.fail(name, reason)
        row.compare("build", "stock")
        if measure == "time":
            row.details["error"] = {"build": max(errors)} if errors else {}
        if row.samples or measure == "time":
            yield row


def _measures(outcome: dict[str, Any]) -> dict[str, float]:
    measures = {"time": outcome["seconds"]}
    if "peak" in outcome:
        measures["peak"] = outcome["peak"] / 2**20
    # The first two trials fill the framework's caches for their two widths, so
    # the growth is counted from the end of the second to the end of the last.
    if len(levels := outcome["levels"]) > 2:
        measures["growth"] = max(0, levels[-1] - levels[1]) / 2**20
    return measures


def payoff_cases(bench: Bench) -> Iterator[Case]:
    settings = bench.settings
    if bench.takes_all:
        shapes = [settings.medium, settings.wide]
        yield from grid(shapes, masks=["right", "left"])
    else:
        yield from grid([settings.medium], masks=["right"], cells=["LSTM"])
        yield from grid([settings.wide], masks=["left"], cells=["GRU"])
    if bench.backend == "tensorflow":
        # An unpadded model, on which only the XLA loop can gain.
        shape = Shape("windows", 32, 6 if settings.quick else 52, 1, 64)
        yield from grid([shape], MODES, cells=["forecaster"])


def payoff(bench: Bench) -> Iterator[Row]:
    """Compares `fit` and `predict` with autotuning on and off."""
    # Otherwise the first contender would pay for starting the framework.
    tiny = Case("LSTM", Shape("tiny", 2, 2, 2, 2), "training", "right")
    bench.build("prepare", "warm-up", "model", tiny, 1)
    for case in bench.chosen(payoff_cases(bench)):
        # A training step takes about three times as long as a prediction.
        work = case.shape.work / (1 if case.training else 3)
        batches = min(_MOST_BATCHES, math.ceil(_WORK_PER_EPOCH / work))
        batches = 2 if bench.settings.quick else max(4, batches)
        contest = Contest(bench, case.labels)
        contest.enter("tuned", "tuned_model", case, batches)
        contest.enter("default", "model", case, batches)
        contest.check_against("default", "tuned")
        contest.measure_time()
        row = contest.row
        row.compare("tuned", "default")
        if not row.is_broken:
            row.details["chosen"] = contest.ask("tuned", "winners")
            row.details |= price_of_tuning(row, batches)
        yield row


def price_of_tuning(row: Row, batches: int) -> dict[str, Any]:
    """Works out the extra start-up time, and the steps that win it back."""
    steady = {name: ms / 1e3 for name, ms in row.medians.items()}
    first = row.details["first_call_seconds"]
    start_up = {name: first[name] - steady[name] for name in steady}
    cost = max(0, start_up["tuned"] - start_up["default"])
    gain = (steady["default"] - steady["tuned"]) / batches
    return {
        "steps_per_call": batches,
        "start_up_seconds": cost,
        "steps_to_repay": math.ceil(cost / gain) if gain > 0 else None,
    }
