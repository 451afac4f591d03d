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
_SERVICE = "benchmarks.worker.service:answer"


@contextlib.contextmanager
def start_worker(
    backend: str, scratch: Path, name: str, tree: Path | None = None
) -> Iterator[Worker]:
    """Runs the Keras in `tree`, or else the one that Python finds.

    The process starts at the first request.
    """
    log = scratch / f"{backend} {name}.log"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _set_up, (backend, tree, log)) as one:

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
    """Returns a worker that takes the name of a method of `Service`."""
    return functools.partial(worker, _SERVICE)


def as_fresh_service(worker: Worker, device: str) -> Worker:
    """Like `as_service`, but a new process serves each request."""
    # A fork saves seconds of imports, but is safe only on Linux without CUDA.
    method = "fork" if (sys.platform, device) == ("linux", "cpu") else "spawn"
    return functools.partial(worker, f"{__name__}:_serve_afresh", method)


def _serve_afresh(method: str, *arguments: Any) -> Any:
    """The worker itself only imports Keras, and never runs a model."""
    if method == "fork":
        pkgutil.resolve_name(_SERVICE)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as child:
        return child.submit(_call, _SERVICE, *arguments).result()


def _set_up(backend: str, tree: Path | None, log: Path) -> None:
    with log.open("wb") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if tree:
        sys.path.insert(0, str(tree))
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
