"""A pytest plug-in that runs a share of the tests, and lists the outcomes."""

import json
from collections.abc import Iterator
from typing import Any
from unittest import mock

import pytest

from benchmarks.worker.failures import tidy

_outcomes: dict[str, dict[str, str]] = {}


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--share", nargs=2, type=int, default=(0, 1))
    parser.addoption("--simulate", action="store_true")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    index, count = config.getoption("share")
    items[:] = items[index::count]


@pytest.fixture(autouse=True)
def rehearse(request: Any) -> Iterator[None]:
    """With --simulate, gives the tests of a real GPU the simulated one."""
    if not request.config.getoption("simulate"):
        yield
    elif hasattr(request.cls, "simulated"):
        with mock.patch.object(request.cls, "simulated", True):
            yield
    else:
        from keras.src.testing import gpu_test_case

        gpu = gpu_test_case.simulated_gpu
        with gpu(), mock.patch.object(gpu_test_case, "real_gpu", gpu):
            yield


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        reason = tidy(report.longreprtext)
    elif report.skipped:
        reason = report.longrepr[2].removeprefix("Skipped: ")
    elif report.when == "call":
        reason = ""
    else:
        return
    # A test reports as passed after its subtests have failed.
    if _outcomes.get(report.nodeid, {}).get("outcome") != "failed":
        _outcomes[report.nodeid] = {"outcome": report.outcome, "reason": reason}


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        reason = tidy(report.longreprtext)
        _outcomes[report.nodeid] = {"outcome": "failed", "reason": reason}


def pytest_unconfigure() -> None:
    print(f"\n{json.dumps(_outcomes)}")
