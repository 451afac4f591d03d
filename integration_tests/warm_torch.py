"""Runs Python programs on torch without importing torch anew for each.

Each program is forked from one process that has imported torch but not Keras,
so every program can still bring a Keras of its own.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

from integration_tests.forking_pytest import slow_imports

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(slow_imports("torch"))


def python(*arguments, cwd, env=None, succeeds=True):
    """Like `checkouts.python`, for a script or `-m MODULE`."""
    settings = {key: str(value) for key, value in (env or {}).items()}
    with tempfile.NamedTemporaryFile("r") as log:
        job = [str(word) for word in arguments], cwd, settings, log.name
        process = _CONTEXT.Process(target=_run, args=job)
        process.start()
        process.join()
        output = log.read()
    assert (process.exitcode == 0) == succeeds, output
    return output


def _run(arguments, cwd, settings, log):
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(cwd)
    os.environ.update(settings, KERAS_BACKEND="torch")
    sys.path[:0] = filter(None, settings.get("PYTHONPATH", "").split(":"))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, str(cwd))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
