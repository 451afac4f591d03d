"""Runs modules that print JSON as their last line, all under one deadline."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from typing import NamedTuple

from benchmarks.worker.failures import tidy


class Answer(NamedTuple):
    value: Any
    # If the process gave no value, this says why.
    error: str = ""


class Launcher(NamedTuple):
    directory: Path
    environment: dict[str, str]
    deadline: float

    def run(self, *jobs: tuple[str, ...]) -> list[Answer]:
        """Each job is a backend, a module and its arguments."""
        with contextlib.ExitStack() as stack:
            started = [self._start(stack, *job) for job in jobs]
            return [self._finish(*each) for each in started]

    def _start(
        self, stack: contextlib.ExitStack, backend: str, *command: str
    ) -> tuple[Any, ...]:
        logs = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=self.directory,
            env=os.environ | self.environment | {"KERAS_BACKEND": backend},
            stdout=logs[0],
            stderr=logs[1],
            process_group=0,
        )
        stack.callback(_end, process)
        return process, *logs

    def _finish(self, process: Any, stdout: Any, stderr: Any) -> Answer:
        try:
            process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return Answer(None, "It ran out of time. Raise --minutes.")
        output, errors = _read(stdout), _read(stderr)
        # pytest exits with 1 when it has run everything and a test failed.
        if process.returncode in (0, 1):
            with contextlib.suppress(json.JSONDecodeError):
                return Answer(json.loads(output.rpartition("\n")[2]))
        ending = tidy(f"{output[-1000:]}\n{errors[-1000:]}")
        return Answer(None, f"It exited with {process.returncode}: {ending}")


def _end(process: Any) -> None:
    """Ends the process, and any workers that it has started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _read(log: Any) -> str:
    log.seek(0)
    return log.read().decode(errors="replace").strip()
