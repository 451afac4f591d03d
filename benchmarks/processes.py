"""Starts the worker processes and talks to them."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.editing import IMPORT_SHIM
from tools.errors import PatchSetError
from tools.errors import listing
from tools.files import write_files
from tools.project import Project

ROOT = Path(__file__).resolve().parent.parent


class CallFailed(Exception):
    """The framework raised, and the worker lives on."""


def unpack_stock(directory: Path) -> None:
    write_files(directory, Project.load(ROOT).release.files())
    (directory / "keras/__init__.py").write_text(IMPORT_SHIM)


class Worker:
    def __init__(self, process: subprocess.Popen, log: Path) -> None:
        self._process = process
        self._log = log

    def ask(self, request: str, *arguments: Any) -> Any:
        """Calls a method of the worker's `Service`, and waits for it."""
        requests: Any = self._process.stdin
        replies: Any = self._process.stdout
        try:
            pickle.dump((request, arguments), requests)
            requests.flush()
            failure, reply = pickle.load(replies)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            lines = self._log.read_text(errors="replace").splitlines()
            raise PatchSetError(
                f"The {self._log.stem} worker ended with status {status} "
                f"during '{request}':{listing(lines[-20:], limit=20)}"
            ) from None
        if failure:
            raise CallFailed(failure)
        return reply


@contextlib.contextmanager
def start_worker(
    backend: str, scratch: Path, stock: Path | None = None
) -> Iterator[Worker]:
    """Runs the Keras in `stock`, or else the one that Python finds."""
    name = f"{backend} {'stock' if stock else 'build'}"
    paths = [stock, os.getenv("PYTHONPATH"), ROOT]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "KERAS_BACKEND": backend,
        # The user's own settings must not change what is measured.
        "KERAS_HOME": str(scratch / name),
        "KERAS_RNN_AUTOTUNE": "0",
        # The workers share one GPU.
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    log = scratch / f"{name}.log"
    with log.open("wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "benchmarks.worker"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
    try:
        yield Worker(process, log)
    finally:
        process.kill()
        process.communicate()
