"""The parts of the benchmark. Each yields its rows for one backend."""

from collections.abc import Callable
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import jobs
from benchmarks import sweep
from benchmarks.cases import CELLS
from benchmarks.cases import MODES
from benchmarks.cases import grid
from benchmarks.contest import Bench
from benchmarks.contest import Contest
from benchmarks.contest import against_stock
from benchmarks.corpus import load_corpus
from benchmarks.results import BLOCKED_CELLS
from benchmarks.results import Row

BACKENDS = ("torch", "jax", "tensorflow")
_PLAIN_CELLS = ("RNN-LSTMCell", "RNN-GRUCell", "stacked-LSTMCell", "SimpleRNN")


def speed(bench: Bench) -> Iterator[Row]:
    medium, wide = bench.settings.medium, bench.settings.wide
    cases = [
        *grid([medium, wide], MODES, ["unmasked", "right", "masked"]),
        *grid([medium], cells=_PLAIN_CELLS),
        *grid([medium], ["training"], cells=BLOCKED_CELLS),
    ]
    for case in bench.chosen(cases):
        contest = against_stock(bench, case)
        rivals = ["dense", "packed"] if case.mask == "right" else ["dense"]
        for rival in rivals:
            contest.enter(rival, rival, case)
        contest.measure_time()
        for rival in ("stock", *rivals):
            contest.row.compare("build", rival)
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


class Section(NamedTuple):
    title: str
    run: Callable[[Bench], Iterator[Row]]
    backends: tuple[str, ...]
    # Whether each measurement needs a new process.
    fresh: bool = False


SECTIONS = {
    "jobs": Section(
        "Whole jobs, each in a new process",
        jobs.whole_jobs,
        BACKENDS,
        fresh=True,
    ),
    "payoff": Section(
        "fit and predict with autotuning on", jobs.payoff, ("jax", "tensorflow")
    ),
    "speed": Section("Time per call, beside torch.nn", speed, ("torch",)),
    "gpu": Section("Time per call on a GPU", gpu, BACKENDS),
    "sweep": Section("Time per call, for many shapes", sweep.sweep, BACKENDS),
    "fit": Section("A stacked text model's fit", fit, BACKENDS),
}
