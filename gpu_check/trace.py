"""Prints, as JSON, what the framework's profiler sees of a training step.

Usage: python -m gpu_check.trace [--simulate]
"""

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
from benchmarks.cases import Case
from benchmarks.cases import Shape
from benchmarks.cases import grid
from benchmarks.worker.steps import framework
from benchmarks.worker.steps import layer_step
from keras.src.testing.gpu_test_case import simulated_gpu

BACKEND = keras.backend.backend()
# Patterns for the profiler's names of cuDNN's forward and backward passes.
REAL = {
    "torch": (r"^aten::_cudnn_rnn$", r"^aten::_cudnn_rnn_backward$"),
    # Before JAX 0.12.1, the ops are our own, and their names start "keras_".
    "jax": (r"\b(keras_rnn|rnn_fwd)\b", r"\b(keras_)?rnn_bwd\b"),
    "tensorflow": (r"\bCudnnRNNV3$", r"\bCudnnRNNBackpropV3$"),
}
SIMULATED = REAL | {
    "torch": (r"^_CudnnBackward$", r"^_CudnnBackwardBackward$"),
    "tensorflow": (r"\bPyFunc$", r"\bInplaceUpdate$"),
}
_GPU_KERNEL = r"(LSTM|GRU)_elementWise|RNN_blockPersist|elemWiseRNN"


def torch_events(run: Callable[[], None], directory: str) -> set[str]:
    import torch

    with torch.profiler.profile() as profile:
        run()
    return {event.name for event in profile.events()}


def jax_events(run: Callable[[], None], directory: str) -> set[str]:
    import jax

    with jax.profiler.trace(directory):
        run()
    (path,) = Path(directory).rglob("*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(str(path))
    # On a GPU, an event has the kernel's name. XLA's op is in its statistics.
    return {
        name
        for plane in profile.planes
        for line in plane.lines
        for event in line.events
        for name in (event.name, dict(event.stats).get("hlo_op", ""))
    }


def tensorflow_events(run: Callable[[], None], directory: str) -> set[str]:
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    with tf.profiler.experimental.Profile(directory):
        run()
    (path,) = Path(directory).rglob("*.xplane.pb")
    planes = XSpace.FromString(path.read_bytes()).planes
    return {e.name for plane in planes for e in plane.event_metadata.values()}


def trace(case: Case, use_cudnn: Any, passes: tuple[str, str]) -> dict:
    step = layer_step(case)
    step.layer.use_cudnn = use_cudnn

    def run() -> None:
        framework.wait(step.call())

    run()  # The first call traces and compiles, so it is not profiled.
    with tempfile.TemporaryDirectory() as directory:
        events = globals()[f"{BACKEND}_events"](run, directory)
    forward, backward, kernels = (
        sorted(name for name in events if re.search(pattern, name))
        for pattern in (*passes, _GPU_KERNEL)
    )
    is_expected = use_cudnn is not False
    return {
        "case": f"{case.cell} {case.mask} use_cudnn={use_cudnn}",
        "passed": bool(forward) == bool(backward) == is_expected,
        "last_runtime": step.layer.last_runtime,
        "forward": forward,
        "backward": backward,
        "gpu_kernels": kernels,
    }


def main() -> None:
    simulate = "--simulate" in sys.argv
    passes = (SIMULATED if simulate else REAL)[BACKEND]
    cells = ["LSTM"] if BACKEND == "jax" else ["LSTM", "GRU"]
    shape = Shape("traced", 8, 16, 16, 32)
    cases = grid([shape], ["training"], ["unmasked", "masked"], cells)
    with simulated_gpu() if simulate else contextlib.nullcontext():
        traces = [trace(case, "auto", passes) for case in cases]
        # As a control, the profiler must not see cuDNN with use_cudnn=False.
        traces.append(trace(cases[0], False, passes))
    print(json.dumps(traces))


if __name__ == "__main__":
    main()
