"""One process for each Keras and backend, shared by all the tests."""

import atexit
import contextlib
import functools
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.workers import start_worker
from integration_tests import warm
from integration_tests.checkouts import unpack_release

_resources = contextlib.ExitStack()
atexit.register(_resources.close)


@functools.cache
def _scratch():
    directory = Path(_resources.enter_context(tempfile.TemporaryDirectory()))
    unpack_release(directory / "stock")
    return directory


@functools.cache
def worker(keras, backend):
    """`keras` is "stock" or "build"."""
    stock = _scratch() / "stock" if keras == "stock" else None
    starting = start_worker(backend, _scratch(), keras, stock)
    # The benchmark starts each worker from scratch. Here a fork will do.
    with mock.patch("multiprocessing.get_context", return_value=warm.CONTEXT):
        started = _resources.enter_context(starting)
    is_patched = started(f"{__package__}.outcome:is_patched")
    assert is_patched == (keras == "build"), f"{keras} is the wrong Keras."
    return started


def run(keras, backend, program, *arguments):
    """Runs "module:function" of this package, and returns its `Outcome`."""
    name = f"{__package__}.{program}"
    observe = f"{__package__}.outcome:observe"
    return worker(keras, backend)(observe, name, *arguments)
