"""A JAX or TensorFlow that has dropped a private name gets the generic loop."""

import contextlib
import importlib
import pkgutil
import re
import sys
import warnings
from unittest import mock

import numpy as np
import pytest

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord
from keras.src.layers.rnn.glue import fallback
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import pretended_gpu
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.subprocess_utils import run_python

pytestmark = pytest.mark.skipif(
    config.backend() not in ("jax", "tensorflow"), reason="JAX and TF only"
)

INTERNALS = f"keras.src.backend.{config.backend()}.recurrent.internals"
X = np.random.default_rng(0).normal(size=(2, 2, 3)).astype("float32")
# The framework uses some of the names itself, so a first import loads it.
IMPORT_WITHOUT = """
import pkgutil
import sys

import keras

for name in [name for name in sys.modules if name.split(".")[0] == "keras"]:
    del sys.modules[name]
parents = {{path: pkgutil.resolve_name(path.rpartition(".")[0]) for path in {}}}
for path, parent in parents.items():
    vars(parent).pop("__getattr__", None)
    vars(parent).pop(path.rpartition(".")[2], None)

import keras

print(*keras.src.backend.rnn.table.private_api_blockers())
"""


@contextlib.contextmanager
def hidden(path):
    parent, _, name = path.rpartition(".")
    namespace = vars(pkgutil.resolve_name(parent))
    with mock.patch.dict(namespace), mock.patch.dict(sys.modules, {path: None}):
        # JAX serves deprecated names from a module's `__getattr__`.
        others = namespace.get("__getattr__")
        namespace.pop(name, None)
        if others:
            namespace["__getattr__"] = lambda n: others(n * (n != name))
        yield


def look_up_names():
    internals = importlib.reload(importlib.import_module(INTERNALS))
    if config.backend() == "jax":
        internals.kernel()
    return internals.api


class SimulatedMissingNameTest(GPUTestCase):
    def test_each_name_in_turn(self):
        self.addCleanup(look_up_names)
        layer, strict = layers.LSTM(2), layers.LSTM(2, use_cudnn=True)
        strict.build(X.shape)
        self.assertKernelMatchesLoop(layer, X)
        expected = twin_on_loop(layer, X.shape)(X)
        self.assertGreater(len(paths := look_up_names().paths), 5)
        for path in paths:
            with hidden(path):
                look_up_names()
            record = RuntimeRecord()
            with (
                mock.patch.object(fallback, "_private_api_record", record),
                warnings.catch_warnings(record=True) as caught,
            ):
                warnings.simplefilter("always")
                # A second call must not warn again.
                for _ in range(1 + (path == paths[0])):
                    self.assertAllSame(layer(X), expected)
            self.assertLen([w for w in caught if path in str(w.message)], 1)
            with self.assertRaisesRegex(ValueError, re.escape(path)) as raised:
                strict(X)
            self.assertLen(raised.exception.blockers, 1)
        self.assertEqual((layer.last_runtime, self.kernel.forward), ("loop", 1))


class ChangedNameTest(testing.TestCase):
    def test_keras_imports_without_any_of_them(self):
        internals = importlib.reload(importlib.import_module(INTERNALS))
        paths = internals.api.paths
        printed = run_python(IMPORT_WITHOUT.format(paths))
        for path in paths:
            self.assertIn(path, printed)

    def test_a_failing_trial_is_a_blocker(self):
        self.addCleanup(look_up_names)
        self.enterContext(pretended_gpu())
        error = TypeError("It takes other arguments.")
        if config.backend() == "jax":
            from keras.src.backend.jax.recurrent import cudnn

            self.addCleanup(cudnn._try_kernel.cache_clear)
            cudnn._try_kernel.cache_clear()
            name = "jaxlib.gpu_rnn.compute_rnn_workspace_reserve_space_sizes"
        else:
            name = "tensorflow.python.eager.forwardprop_util.pack_tangents"
        self.enterContext(mock.patch(name, side_effect=error))
        look_up_names()
        with self.assertRaisesRegex(ValueError, "cannot run .*other arguments"):
            layers.LSTM(2, use_cudnn=True)(X)
