"""The benchmark's arithmetic, and one tiny run. Nothing here judges speed."""

import dataclasses
import json
import os
import socket

import numpy as np
import pytest

from benchmarks.cases import make_mask
from benchmarks.contest import Bench
from benchmarks.contest import Contest
from benchmarks.jobs import JOBS
from benchmarks.jobs import price_of_tuning
from benchmarks.jobs import whole_jobs
from benchmarks.results import Row
from benchmarks.settings import DEFAULT
from benchmarks.settings import QUICK
from benchmarks.sweep import sweep_cases
from benchmarks.worker.failures import CallFailed
from benchmarks.worker.failures import summarize
from benchmarks.worker.memory import HAS_RESIDENT_PEAK
from benchmarks.worker.memory import resident_peak
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import python


class FakeWorker:
    def __init__(self, turns, result=1.0, failure=None):
        self.turns, self.result, self.failure = turns, result, failure

    def __call__(self, request, name=None, *arguments):
        if request == "prepare" and self.failure:
            raise CallFailed(self.failure)
        if request == "time":
            self.turns.append(name)
            return 0.001
        return [np.full(2, self.result)] if request == "results" else None


def hold_contest(**stock):
    turns = []
    workers = FakeWorker(turns), FakeWorker(turns, **stock)
    contest = Contest(Bench("jax", "cpu", *workers, QUICK), {})
    contest.enter("build", "layer")
    contest.enter("stock", "layer")
    contest.check_against("stock", "build")
    contest.measure_time()
    return contest.row, turns


def test_a_ratio_ignores_drift_and_an_outlier():
    row = Row({}, "cpu", samples={"a": [2, 4, 900], "b": [1, 2, 3]})
    row.compare("a", "b")
    row.compare("a", "absent")
    assert row.ratios == {"a/b": 2}


def test_the_order_rotates():
    assert hold_contest()[1] == ["build", "stock", "stock", "build"]


@pytest.mark.parametrize("result", [1.01, np.nan])
def test_a_different_answer_is_not_timed(result):
    row, turns = hold_contest(result=result)
    assert row.is_broken and "build" not in turns


def test_a_stock_failure_is_recorded():
    row, turns = hold_contest(failure="no left padding")
    assert row.failures == {"stock": "no left padding"}
    assert not row.is_broken and set(turns) == {"build"}


def job_rows(**build):
    """Runs one job, in which stock takes 10 s and 100 MiB, and grows by 4."""

    def worker(seconds=10, peak=100, growth=4, prediction=1.0):
        outcome = {"seconds": seconds, "peak": peak * 2**20}
        outcome["levels"] = [0, 50 * 2**20, (50 + growth) * 2**20]
        return lambda *_: outcome | {"predictions": [np.full(2, prediction)]}

    settings = dataclasses.replace(DEFAULT, only=("trials",))
    bench = Bench("jax", "cpu", worker(**build), worker(), settings)
    return {row.labels["measure"]: row for row in whole_jobs(bench)}


def test_a_whole_job_is_compared_in_time_and_memory():
    rows = job_rows(seconds=5, peak=150, growth=1)
    ratios = {name: row.ratios["build/stock"] for name, row in rows.items()}
    assert ratios == {"time": 0.5, "peak": 1.5, "growth": 0.25}


def test_a_whole_job_with_other_predictions_has_no_ratio():
    for row in job_rows(prediction=1.1).values():
        assert row.is_broken and not row.ratios


@pytest.mark.parametrize("tuned_ms, steps", [(500, 64), (1000, None)])
def test_the_steps_that_repay_tuning(tuned_ms, steps):
    row = Row({}, "cpu", samples={"tuned": [tuned_ms], "default": [1000]})
    row.details["first_call_seconds"] = {
        "tuned": 6 + tuned_ms / 1e3,
        "default": 2 + 1,
    }
    price = price_of_tuning(row, batches=8)
    assert (price["start_up_seconds"], price["steps_to_repay"]) == (4, steps)


def test_a_failure_names_no_directory():
    error = ValueError('Bad:\n  File "/home/a/b.py", line 1\nsee /home/a/c.py')
    assert summarize(error) == "ValueError: Bad: see c.py"


@pytest.mark.parametrize(
    "shape", [DEFAULT.medium, DEFAULT.medium._replace(batch=1)]
)
def test_the_mask_is_awkward(shape):
    mask = make_mask("masked", shape.batch, shape.steps)
    assert 0.65 < mask.mean() < 0.75
    assert not mask[:, 0].any()
    assert (mask[:, :-1] & ~mask[:, 1:]).any()
    assert mask.any(axis=1).all() == (shape.batch == 1)


@pytest.mark.parametrize("shape", [DEFAULT.medium, DEFAULT.wide])
def test_a_quarter_of_a_padded_batch_is_valid(shape):
    right = make_mask("right", shape.batch, shape.steps)
    assert 0.22 < right.mean() < 0.3
    assert right[:, 0].all() and right[:, -1].any()
    assert (make_mask("left", *right.shape) == right[:, ::-1]).all()
    assert make_mask("full", *right.shape).all()


@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_the_default_sweep_takes_every_option_in_each_mode(backend):
    def options(settings):
        return {
            (case.cell, case.mode, option)
            for case in sweep_cases(Bench(backend, "cpu", None, None, settings))
            for option in case
        }

    assert options(DEFAULT) == options(dataclasses.replace(DEFAULT, full=True))


@pytest.mark.skipif(not HAS_RESIDENT_PEAK, reason="Needs Linux and glibc.")
def test_the_resident_peak_counts_what_a_call_frees_again():
    peaks = [resident_peak(lambda: np.ones(n * 2**17).sum()) for n in (64, 16)]
    np.testing.assert_allclose(np.divide(peaks, 2**20), [64, 16], atol=4)


@pytest.mark.exhaustive
def test_a_quick_run_of_the_whole_jobs(tmp_path):
    python(
        *"-m benchmarks --quick --backends torch --sections jobs".split(),
        *("--output", tmp_path),
        cwd=ROOT,
        env={"PYTHONPATH": os.getenv("PYTHONPATH", "")},
    )
    results = json.loads((tmp_path / "results.json").read_text())
    rows = results["sections"]["jobs"]
    assert {row["labels"]["job"] for row in rows} == set(JOBS)


def test_a_quick_run(tmp_path):
    output = python(
        *"-m benchmarks --quick --backends torch".split(),
        *"--sections speed gpu sweep".split(),
        "--output",
        tmp_path,
        cwd=ROOT,
        env={"PYTHONPATH": os.getenv("PYTHONPATH", "")},
    )
    text = (tmp_path / "results.json").read_text()
    assert str(ROOT) not in text and f'"{socket.gethostname()}"' not in text
    sections = json.loads(text)["sections"]
    for row in sections["speed"]:
        assert {"build/stock", "build/dense"} <= row["ratios"].keys()
        assert row["details"]["runtime"].keys() == {"build"}
        assert "build" in row["details"]["error"]
    for row in sections["gpu"]:
        assert len(row["ratios"]) == 2 and "build" in row["details"]["error"]
    assert "worst first" in output


def test_the_benchmark_of_source_prints_its_ratios():
    options = f"--tree={ROOT / 'examples'}", "--rounds=1", "--blocks=1"
    output = python("-m", "benchmarks.source", *options, cwd=ROOT)
    ratios = [float(line.split()[-6]) for line in output.splitlines()]
    assert len(ratios) == 4 and min(ratios) > 0
