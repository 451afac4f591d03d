"""Runs Python programs without importing the frameworks anew for each.

Each program is forked from one process that has imported them but not Keras,
so every program can still bring a Keras of its own, and choose its backend.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["integration_tests.slow_imports"])


def python(*arguments, backend, cwd, env=None, succeeds=True):
    """Like `checkouts.python`, for a script or `-m MODULE`."""
    settings = {key: str(value) for key, value in (env or {}).items()}
    settings["KERAS_BACKEND"] = backend
    with tempfile.NamedTemporaryFile("r") as log:
        job = [str(word) for word in arguments], cwd, settings, log.name
        process = CONTEXT.Process(target=_run, args=job)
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
    os.environ.update(settings)
    sys.path[:0] = filter(None, settings.get("PYTHONPATH", "").split(":"))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, str(cwd))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
