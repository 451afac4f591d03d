"""Times this build against stock Keras and torch.nn, on a GPU if any.

The exit status is 1 if this build fails or differs from stock Keras.
A slow result is only reported.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

from benchmarks.jobs import JOBS
from benchmarks.run import ROOT
from benchmarks.run import Run
from benchmarks.sections import BACKENDS
from benchmarks.sections import SECTIONS
from benchmarks.settings import DEFAULT
from benchmarks.settings import QUICK
from benchmarks.tables import print_run
from tools.errors import exit_on_error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("shell/benchmark.sh", description=__doc__)
    for option, names in [("--backends", BACKENDS), ("--sections", SECTIONS)]:
        parser.add_argument(
            option,
            nargs="+",
            choices=list(names),
            default=list(names),
            metavar="NAME",
            help=f"any of {', '.join(names)} (default: all)",
        )
    parser.add_argument(
        "--output",
        type=Path,
        default=ROOT / "build" / "benchmark",
        metavar="DIR",
        help="where to write results.json (default: build/benchmark)",
    )
    parser.add_argument(
        "--tree",
        type=Path,
        metavar="DIR",
        help="measure the Keras in DIR, such as build/tree, in place of the "
        "installed one",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        metavar="N",
        help="how often each contender is timed, in every section but fit "
        f"(default: {DEFAULT.job_rounds} for whole jobs, else "
        f"{DEFAULT.rounds})",
    )
    parser.add_argument(
        "--quick", action="store_true", help="smoke-test on one tiny shape"
    )
    parser.add_argument(
        "--full", action="store_true", help="every case, which takes hours"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="WORD",
        help="only the cases of --full that have all these words in their "
        f"name. The whole jobs are named {', '.join(JOBS)}",
    )
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.tree and not (arguments.tree / "keras/__init__.py").exists():
        parser.error(f"--tree: {arguments.tree} has no keras/__init__.py")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    settings = QUICK if arguments.quick else DEFAULT
    settings = dataclasses.replace(
        settings,
        full=arguments.full,
        only=tuple(arguments.only),
        rounds=arguments.rounds or settings.rounds,
        job_rounds=arguments.rounds or settings.job_rounds,
    )
    run = Run(settings, arguments.output, arguments.tree)
    run.measure(
        list(dict.fromkeys(arguments.backends)),
        list(dict.fromkeys(arguments.sections)),
    )
    print_run(run)
    print(f"Wrote {arguments.output / 'results.json'} after {run.seconds} s.")
    return any(row.is_broken for rows in run.sections.values() for row in rows)


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(main())
