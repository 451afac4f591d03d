"""Gives each Keras a process of its own."""

import contextlib
import functools
import multiprocessing
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tools.errors import PatchSetError
from tools.errors import listing

# Calls the function named "module:function" in its process, and waits for it.
Worker = Callable[..., Any]


@contextlib.contextmanager
def start_worker(
    backend: str, scratch: Path, stock: Path | None = None
) -> Iterator[Worker]:
    """Runs the Keras in `stock`, or else the one that Python finds."""
    log = scratch / f"{backend} {'stock' if stock else 'build'}.log"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _set_up, (backend, stock, log)) as one:

        def ask(function: str, *arguments: Any) -> Any:
            try:
                return one.submit(_call, function, *arguments).result()
            except BrokenExecutor:
                lines = log.read_text(errors="replace").splitlines()
                raise PatchSetError(
                    f"The {log.stem} worker died in {function}:"
                    + listing(lines[-20:], limit=20)
                ) from None

        yield ask


def as_service(worker: Worker) -> Worker:
    """Takes the name of a method of `Service` instead."""
    return functools.partial(worker, "benchmarks.worker.service:answer")


def _set_up(backend: str, stock: Path | None, log: Path) -> None:
    with log.open("wb") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if stock:
        sys.path.insert(0, str(stock))
    os.environ.update(
        KERAS_BACKEND=backend,
        # The user's own settings must not change what is measured.
        KERAS_HOME=str(log.with_suffix("")),
        KERAS_RNN_AUTOTUNE="0",
        # The workers share one GPU.
        TF_FORCE_GPU_ALLOW_GROWTH="true",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    # Keras warns on every call that is given a mask.
    warnings.filterwarnings("ignore", message=".*mask", category=UserWarning)


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)
