"""The requests that a worker serves. Most name a prepared contender."""

import gc
import time
from typing import Any

import numpy as np

import keras
from benchmarks.worker.failures import CallFailed
from benchmarks.worker.failures import summarize
from benchmarks.worker.jobs import run_job
from benchmarks.worker.memory import resident_peak
from benchmarks.worker.steps import KINDS
from benchmarks.worker.steps import Step
from benchmarks.worker.steps import framework

RECORDED_ERRORS = (RuntimeError, ValueError, *framework.ERRORS)
# A call shorter than this is repeated, because its first time includes waking
# the threads and refilling the caches.
_WARM_CALL_SECONDS = 0.03


class Service:
    def __init__(self) -> None:
        self._steps: dict[str, Step] = {}
        # This keeps the garbage collector off the frameworks' own objects.
        gc.freeze()

    def answer(self, request: str, *arguments: Any) -> Any:
        try:
            return getattr(self, request)(*arguments)
        except RECORDED_ERRORS as error:
            raise CallFailed(summarize(error)) from None

    def describe(self) -> dict[str, Any]:
        gpu = framework.gpu_name()
        return {
            "version": framework.VERSION,
            "device": "gpu" if gpu else "cpu",
            "gpu": gpu,
            "keras": keras.__version__,
            "is_patched": hasattr(keras.utils, "explain_cudnn"),
        }

    def clear(self) -> None:
        self._steps.clear()
        gc.collect()

    def prepare(self, name: str, kind: str, *arguments: Any) -> dict[str, Any]:
        """Builds a contender, and times the call that compiles and tunes it."""
        step = self._steps[name] = KINDS[kind](*arguments)
        with step.scope():
            seconds = _seconds(step) if step.needs_warm_up else None
        runtime = getattr(step.layer, "last_runtime", None)
        return {"first_call_seconds": seconds, "runtime": runtime}

    def results(self, name: str) -> list[np.ndarray]:
        step = self._steps[name]
        with step.scope():
            results = [keras.ops.cast(x, "float32") for x in step.call()]
        return [keras.ops.convert_to_numpy(x) for x in results]

    def time(self, name: str, budget: float) -> float:
        """Calls until `budget` seconds are spent, and returns the fastest."""
        step = self._steps[name]
        with step.scope():
            deadline = time.perf_counter() + budget
            fastest = _seconds(step)
            if fastest < _WARM_CALL_SECONDS:
                fastest = _seconds(step)
            while time.perf_counter() < deadline:
                fastest = min(fastest, _seconds(step))
        return fastest

    def resident_peak(self, name: str) -> int:
        return resident_peak(lambda: _seconds(self._steps[name]))

    def fit(self, name: str) -> dict[str, Any]:
        return self._steps[name].call()

    def job(self, name: str, quick: bool) -> dict[str, Any]:
        return run_job(name, quick)

    def winners(self, name: str) -> list[str]:
        """Names the implementation that tuning chose for each layer."""
        step = self._steps[name]
        with step.scope():
            layers = keras.utils.explain_cudnn(step.layer).layers
        return [(x.tuning or {}).get("winner") or "not tuned" for x in layers]


answer = Service().answer


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    results = step.call()
    if step.is_on_device:
        framework.wait(results)
    return time.perf_counter() - start
