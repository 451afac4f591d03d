"""Runs pytest many times for the price of importing the frameworks once.

Reads a backend and pytest's arguments from each line of stdin, and answers with
the exit status. The output goes to the file named by the only argument. Keras
is imported after the fork, so each run sees the files as they are by then.
"""

import collections
import importlib
import os
import signal
import sys
import zlib

import pytest

SECONDS_PER_RUN = 3600


class Sample:
    """`--sample=N` leaves a file once N of its tests have passed."""

    def __init__(self):
        self.passed = collections.Counter()

    def pytest_addoption(self, parser):
        parser.addoption("--sample", type=int)

    def pytest_configure(self, config):
        if config.getoption("sample"):
            # The backends' own jobs run all of the property test's cases.
            os.environ["KERAS_RNN_EXAMPLES"] = "10"

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.passed[report.nodeid.split("::")[0]] += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        file = item.nodeid.split("::")[0]
        if self.passed[file] == item.config.getoption("sample"):
            pytest.skip("Outside the sample.")


class Rotation:
    """`--turn=I/N` runs about one test in N, and each file named by `--whole`.

    A test's name decides its turn, so any N turns in a row run every test.
    """

    def pytest_addoption(self, parser):
        parser.addoption("--turn", default="0/1")
        parser.addoption("--whole", action="append", default=[])

    def pytest_collection_modifyitems(self, config, items):
        turn, turns = map(int, config.getoption("turn").split("/"))
        items[:] = [
            item
            for item in items
            if item.nodeid.split("::")[0] in config.getoption("whole")
            or (zlib.crc32(item.nodeid.encode()) - turn) % turns == 0
        ]


def run(backend, *arguments):
    os.environ["KERAS_BACKEND"] = backend
    signal.alarm(SECONDS_PER_RUN)
    with open(sys.argv[1], "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    import keras

    print("Imported", keras.__file__, "on", keras.backend.backend())
    status = pytest.main(list(arguments), plugins=[Sample(), Rotation()])
    sys.stdout.flush()
    return status


if __name__ == "__main__":
    importlib.import_module("integration_tests.slow_imports")
    for line in sys.stdin:
        if not (child := os.fork()):
            # An orderly exit would spend a second on unloading the framework.
            os._exit(run(*line.split()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
