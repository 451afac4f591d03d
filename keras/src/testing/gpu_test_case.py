"""Runs one set of RNN tests on a simulated GPU and on a real one."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras.src import backend
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.testing.simulated_cudnn import KernelLog
from keras.src.testing.simulated_cudnn import SimulatedCudnn
from keras.src.testing.test_case import TestCase

GPU_BACKENDS = ("jax", "tensorflow", "torch")


def _stand_ins() -> Any:
    name = f"keras.src.testing.simulated_gpu_{config.backend()}"
    return importlib.import_module(name)


@contextlib.contextmanager
def simulated_gpu(rocm: bool = False) -> Iterator[KernelLog]:
    """Reports a GPU, and runs its RNN kernel on the CPU."""
    kernel = SimulatedCudnn(rocm)
    with contextlib.ExitStack() as stack:
        _stand_ins().simulate(stack, kernel, rocm)
        yield kernel.log


@contextlib.contextmanager
def pretended_gpu() -> Iterator[None]:
    """Reports a GPU, while everything still runs on the real CPU."""
    with contextlib.ExitStack() as stack:
        _stand_ins().pretend(stack)
        yield


@contextlib.contextmanager
def real_gpu() -> Iterator[KernelLog]:
    """Counts the real kernel's calls, and turns TF32 off."""
    log = KernelLog()
    with contextlib.ExitStack() as stack:
        _stand_ins().observe(stack, log)
        yield log


def to_numpy(structure: Any) -> list[Any]:
    """Flattens tensors to `float64` arrays, and so waits for them."""
    # A variable does not convert itself under NumPy 1.
    tensors = [
        x.value if isinstance(x, backend.Variable) else x
        for x in tree.flatten(structure)
    ]
    return [
        np.asarray(backend.ops.convert_to_numpy(tensor)).astype("float64")
        for tensor in tensors
    ]


def twin_on_loop(layer: Any, input_shape: tuple[int, ...]) -> Any:
    """Builds `layer`, and copies it with `use_cudnn=False`."""
    twin = type(layer).from_config(layer.get_config())
    for part in twin._flatten_layers():
        if hasattr(part, "inner_loop"):
            part.use_cudnn = False
    for each in (layer, twin):
        if not each.built:
            each.build(input_shape)
    twin.set_weights(layer.get_weights())
    return twin


class GPUTestCase(TestCase):
    """`self.kernel` logs the calls of the kernel.

    A subclass with `simulated = False`, marked `gpu`, runs the same tests on
    real hardware, and skips without it.
    """

    simulated = True

    def setUp(self) -> None:
        super().setUp()
        if config.backend() not in GPU_BACKENDS:
            self.skipTest("This backend has no cuDNN kernel")
        if self.simulated == backend.rnn.is_cudnn_available():
            self.skipTest("Needs a CPU" if self.simulated else "Needs a GPU")
        gpu = simulated_gpu() if self.simulated else real_gpu()
        self.kernel = self.enterContext(gpu)

    def skip_without_kernel(self, layer_name: str) -> None:
        if (config.backend(), layer_name) == ("jax", "GRU"):
            self.skipTest("JAX has no GRU kernel")

    def assertAllSame(
        self, actual: Any, desired: Any, atol: float = 2e-5
    ) -> None:
        for a, d in zip(to_numpy(actual), to_numpy(desired), strict=True):
            self.assertTrue(np.isfinite(a).all())
            self.assertAllClose(a, d, atol=atol, rtol=atol)

    def assertKernelMatchesLoop(
        self, layer: Any, x: Any, **kwargs: Any
    ) -> None:
        x, before = ops.convert_to_tensor(x), self.kernel.forward
        expected = to_numpy(twin_on_loop(layer, tuple(x.shape))(x, **kwargs))
        self.assertEqual(self.kernel.forward, before)
        self.assertAllSame(layer(x, **kwargs), expected)
        self.assertGreater(self.kernel.forward, before)
