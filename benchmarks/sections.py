"""The parts of the benchmark. Each yields its rows for one backend."""

from collections.abc import Callable
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import jobs
from benchmarks import promises
from benchmarks.cases import CELLS
from benchmarks.cases import MODES
from benchmarks.cases import Case
from benchmarks.cases import Mask
from benchmarks.cases import grid
from benchmarks.contest import Bench
from benchmarks.contest import Contest
from benchmarks.contest import against_stock
from benchmarks.contest import at_ten_times
from benchmarks.corpus import load_corpus
from benchmarks.results import Row
from benchmarks.targets import BLOCKED_CELLS

TRAINABLE_BACKENDS = ("torch", "jax", "tensorflow")
BACKENDS = (*TRAINABLE_BACKENDS, "numpy")


def speed(bench: Bench) -> Iterator[Row]:
    takes_all = bench.takes_all or bench.backend == "torch"
    shapes = bench.settings.shapes if takes_all else [bench.settings.medium]
    for case in bench.chosen(grid(shapes, MODES, ["unmasked", "masked"])):
        contest = _layer_contest(bench, case, "ms")
        contest.measure_time()
        contest.row.compare("build", "stock")
        contest.row.compare("build", "dense")
        contest.row.compare("stock", "dense")
        contest.row.compare("packed", "build")
        yield contest.row


def gpu(bench: Bench) -> Iterator[Row]:
    shapes = bench.settings.gpu
    cells = (*CELLS, "Bidirectional-LSTM")
    cases = grid(shapes, MODES, ["unmasked", "right"], cells)
    if bench.backend == "torch":
        cases += grid(shapes, ["training"], cells=BLOCKED_CELLS)
    for case in bench.chosen(cases):
        contest = Contest(bench, case.labels)
        contest.enter("build", "layer", case)
        # Stock's own cuDNN path gives other outputs on padding, so its generic
        # loop is the judge of the results.
        contest.enter("stock loop", "loop", case)
        contest.check_against("stock loop", "build")
        contest.withdraw("stock loop")
        contest.enter("stock", "layer", case)
        rival = "dense" if case.mask == "unmasked" else "packed"
        if bench.backend == "torch":
            contest.enter(rival, rival, case)
        contest.measure_time()
        contest.row.compare("build", "stock")
        contest.row.compare("build", rival)
        yield contest.row


def memory(bench: Bench) -> Iterator[Row]:
    shapes = [s for s in bench.settings.shapes if s.name != "small"]
    for case in bench.chosen(grid(shapes, ["training"], ["masked"])):
        contest = _layer_contest(bench, case, "MiB")
        contest.measure_memory()
        contest.row.compare("build", "dense")
        contest.row.compare("build", "stock")
        yield contest.row


def scaling(bench: Bench) -> Iterator[Row]:
    cases = grid([bench.settings.medium], ["training"], ["masked"])
    for case in bench.chosen(cases):
        yield from at_ten_times(bench, case, bench.settings.rounds)


def fit(bench: Bench) -> Iterator[Row]:
    settings = bench.settings
    corpus = load_corpus(settings.fit_sentences)
    contest = Contest(bench, {"model": "text classifier"}, "s")
    row = contest.row
    row.details["sentences"] = len(corpus.labels)
    for name in ("build", "stock"):
        contest.enter(name, "classifier", corpus, settings.fit_epochs)
    for name in contest.turns(settings.fit_rounds):
        if outcome := contest.ask(name, "fit"):
            row.record(name, outcome.pop("seconds"))
            for key, value in outcome.items():
                row.details.setdefault(key, {})[name] = value
    row.compare("build", "stock")
    yield row


def autotune(bench: Bench) -> Iterator[Row]:
    # The payoff section covers masks on the other backends.
    mask: Mask = "masked" if bench.backend == "torch" else "unmasked"
    cases = grid(bench.settings.shapes, MODES, [mask])
    # The first four are the small and the medium LSTM.
    for case in bench.chosen(cases if bench.takes_all else cases[:4]):
        contest = Contest(bench, case.labels)
        row = contest.row
        contest.enter("stock", "layer", case)
        contest.enter("tuned", "tuned", case)
        tuning = None if row.is_broken else contest.ask("tuned", "tuning")
        choices = list(tuning["timings_ms"]) if tuning else []
        for choice in choices:
            contest.enter(choice, "forced", case, choice)
        contest.check_against("stock", "tuned", *choices)
        contest.measure_time()
        row.details["tuning"] = tuning
        if timed := [choice for choice in choices if choice in row.samples]:
            best = min(timed, key=row.medians.__getitem__)
            row.details["best"] = best
            row.compare("tuned", best, "tuned/best")
        row.compare("stock", "tuned")
        yield row


def deciding(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench, {"call": "LSTM(1)"})
    contest.enter("decide", "decision")
    contest.enter("call", "smallest_call")
    contest.measure_time()
    contest.row.compare("decide", "call")
    yield contest.row


def report(bench: Bench) -> Iterator[Row]:
    layers = bench.settings.report_layers
    contest = Contest(bench, {"model": f"{layers} LSTM layers"})
    contest.enter("x1", "report", layers)
    contest.enter("x10", "report", 10 * layers)
    contest.measure_time()
    contest.row.compare("x10", "x1")
    yield contest.row


def _layer_contest(bench: Bench, case: Case, unit: str) -> Contest:
    contest = against_stock(bench, case, unit)
    if bench.backend == "torch":
        contest.enter("dense", "dense", case)
        if case.mask != "unmasked":
            contest.enter("packed", "packed", case)
    return contest


class Section(NamedTuple):
    title: str
    run: Callable[[Bench], Iterator[Row]]
    backends: tuple[str, ...]
    # Whether to run on the first backend only, since all would give the same.
    once: bool = False
    # Whether each measurement needs a new process.
    fresh: bool = False


SECTIONS = {
    "jobs": Section(
        "Whole jobs, each in a new process",
        jobs.whole_jobs,
        TRAINABLE_BACKENDS,
        fresh=True,
    ),
    "payoff": Section(
        "fit and predict with autotuning on", jobs.payoff, ("jax", "tensorflow")
    ),
    "speed": Section("Time per call", speed, TRAINABLE_BACKENDS),
    "gpu": Section("Time per call on a GPU", gpu, TRAINABLE_BACKENDS),
    "memory": Section("Peak tensor memory in training", memory, ("torch",)),
    "scaling": Section("Ten times the steps", scaling, ("torch",)),
    "sweep": Section("Against stock", promises.sweep, TRAINABLE_BACKENDS),
    "footprint": Section(
        "Resident memory", promises.footprint, TRAINABLE_BACKENDS
    ),
    "padding": Section(
        "Padding and blockers", promises.padding, TRAINABLE_BACKENDS
    ),
    "fit": Section("A stacked text model's fit", fit, TRAINABLE_BACKENDS),
    "autotune": Section("Autotuning", autotune, TRAINABLE_BACKENDS),
    "deciding": Section("The cost of deciding", deciding, BACKENDS),
    "report": Section("The cost of explain_cudnn", report, BACKENDS, once=True),
}
