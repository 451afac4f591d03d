"""A pytest plug-in that keeps JAX and TensorFlow from repeating their work.

It serves only the tests under keras/. The jobs `series`, `stock` and `prefixes`
run Keras on the frameworks as they are.
"""

import contextlib
import functools
import sys
import threading
from pathlib import Path

import pytest

KERAS = Path(__file__).resolve().parent.parent / "keras"
# These make JAX forget all that it has compiled, so they run last.
CLEARING_CACHES = ("lstm_kernel_test.py", "simulated_gpu_jax_test.py")
# The tests in these folders run the same ops with and without a simulated GPU.
SHARING_OPS = ("glue", "cudnn_report")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name in CLEARING_CACHES)


def backend_of(request):
    """Keras's backend for a test under keras/, and `None` for any other."""
    config = sys.modules.get("keras.src.backend.config")
    if config and request.path.is_relative_to(KERAS):
        return config.backend()
    return None


@pytest.fixture(autouse=True)
def on_tensorflow(request, monkeypatch):
    if backend_of(request) != "tensorflow":
        return
    from tensorflow.python.eager.context import Context
    from tensorflow.python.util import tf_stack

    # Keras's `TestCase` would drop the eager ops' kernels before every test.
    monkeypatch.setattr(Context, "clear_kernel_cache", lambda self: None)
    # Each op of a graph would record Python's stack, only for error messages.
    stack = tf_stack.extract_stack()
    monkeypatch.setattr(tf_stack, "extract_stack", lambda *_, **__: stack)


@pytest.fixture(autouse=True)
def on_jax(request, monkeypatch):
    if backend_of(request) != "jax":
        return
    import jax
    from jax._src.interpreters import mlir

    # Each eager op would load all of MLIR's dialects into a new context.
    reused = functools.partial(context_of_this_thread, mlir.make_ir_context)
    monkeypatch.setattr(mlir, "make_ir_context", reused)
    # The simulator names the CPU as the default device, and JAX compiles an op
    # anew for each value of that setting.
    is_on_cpu = jax.default_backend() == "cpu"
    if is_on_cpu and request.path.parent.name in SHARING_OPS:
        stack = contextlib.ExitStack()
        request.addfinalizer(stack.close)
        stack.enter_context(jax.default_device(jax.devices()[0]))


_thread = threading.local()


def context_of_this_thread(make_context):
    if not hasattr(_thread, "context"):
        _thread.context = make_context()
    return _thread.context
