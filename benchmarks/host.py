"""Times what a small layer costs the host on torch, beside stock Keras.

On a GPU, such a layer waits for the host. So this needs no GPU: it replaces
cuDNN's op with one that computes nothing. The exit status is 1 if a ratio
misses its target.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.workers import Worker
from benchmarks.workers import start_worker
from tools.project import Project
from tools.project import unpack_importable

LAYERS = ("LSTM", "GRU", "Bidirectional LSTM", "Bidirectional GRU")
# These are the most that a call may take, as a share of stock's.
TIME_ON_GPU, LAUNCHES_ON_GPU, TIME_OF_ONE_STEP = 0.85, 1.25, 1.0
CALLS_IN_A_ROUND = 20
_WORKER = "benchmarks.host_worker"


@contextlib.contextmanager
def both_builds(tree: Path | None) -> Iterator[list[Worker]]:
    if sys.platform == "linux":
        # Cores may differ in speed, so both builds inherit the same one.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        unpack_importable(Project.load(), scratch / "stock")
        with (
            start_worker("torch", scratch, "build", tree) as build,
            start_worker("torch", scratch, "stock", scratch / "stock") as stock,
        ):
            yield [build, stock]


def report_time(
    builds: list[Worker], rounds: int, label: str, case: Any, target: float
) -> bool:
    """Prints the median over rounds in which the builds take turns."""
    request = (f"{_WORKER}:microseconds", CALLS_IN_A_ROUND, *case)
    times = [[ask(*request) for ask in builds] for _ in range(rounds)]
    ratio = statistics.median(ours / stock for ours, stock in times)
    ours, stock = map(statistics.median, zip(*times))
    miss = f"  misses {target}" if ratio > target else ""
    print(f"{label:44}{ratio:5.2f} ({ours:.0f} / {stock:.0f} µs){miss}")
    return not miss


def report_launches(builds: list[Worker], case: Any) -> bool:
    ours, stock = (ask(f"{_WORKER}:launches", *case) for ask in builds)
    is_met = ours <= LAUNCHES_ON_GPU * stock
    miss = "" if is_met else f"  misses {LAUNCHES_ON_GPU}"
    print(f"{'  launches':44}{ours / stock:5.2f} ({ours} / {stock}){miss}")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--tree", type=Path, help="a Keras other than .venv's")
    options, met = parser.parse_args(), []
    modes = ("inference", "training")
    with both_builds(options.tree and options.tree.resolve()) as builds:
        print("One step on the CPU, as a share of stock's time")
        for name, mode in itertools.product(LAYERS[:2], modes):
            case: Any = (name, (("units", 64),), 1, mode)
            timed = (f"{name}, {mode}", case, TIME_OF_ONE_STEP)
            met.append(report_time(builds, options.rounds, *timed))
            case = (name, (("units", 64), ("dropout", 0.2)), 1, mode)
            timed = (f"{name}, dropout, {mode}", case, TIME_OF_ONE_STEP)
            met.append(report_time(builds, options.rounds, *timed))

        print("With a kernel that computes nothing")
        for ask in builds:
            ask(f"{_WORKER}:pretend_gpu")
        for name, keeps, mode in itertools.product(LAYERS, (0, 1), modes):
            arguments = (("units", 8), ("return_sequences", bool(keeps)))
            case = (name, arguments, 3, mode)
            label = ", ".join([name, *["sequences"] * keeps, mode])
            met.append(
                report_time(builds, options.rounds, label, case, TIME_ON_GPU)
            )
            met.append(report_launches(builds, case))
        # In training, an inner layer also computes its input's gradient.
        for name in LAYERS:
            case = (
                name,
                (("units", 8), ("return_sequences", True)),
                3,
                "inner layer",
            )
            timed = (f"{name}, inner layer", case, TIME_ON_GPU)
            met.append(report_time(builds, options.rounds, *timed))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
