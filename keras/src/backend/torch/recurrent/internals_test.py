import contextlib
import importlib
import pathlib
import pkgutil
import re
import warnings
from unittest import mock

import numpy as np
import pytest

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord
from keras.src.layers.rnn.glue import fallback
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.subprocess_utils import run_python

if config.backend() == "torch":
    from keras.src.backend.torch.recurrent import internals

X = np.random.default_rng(0).normal(size=(2, 8, 3)).astype("float32")
MASK = np.arange(8) < np.array([[8], [3]])
# torch's compiler imports some of these names itself, so it is imported first.
IMPORT_WITHOUT = """
import pkgutil
import torch._dynamo

for path in {paths}:
    parent, name = path.rsplit(".", 1)
    parent = pkgutil.resolve_name(parent)
    setattr(parent, name, None)
    if not hasattr(parent, "__getattr__"):
        delattr(parent, name)

import keras

for blocker in keras.src.backend.rnn.table.private_api_blockers():
    print(blocker.message)
"""


@contextlib.contextmanager
def replaced(path, *replacement):
    """Without a replacement, removes the name."""
    parent, name = path.rsplit(".", 1)
    parent = pkgutil.resolve_name(parent)
    original = getattr(parent, name)
    setattr(parent, name, *replacement or [None])
    # A `__getattr__` would supply a deleted name again, so that stays `None`.
    if not (replacement or hasattr(parent, "__getattr__")):
        delattr(parent, name)
    try:
        yield
    finally:
        setattr(parent, name, original)


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class InternalsTest(testing.TestCase):
    def test_this_torch_has_every_name(self):
        self.assertEmpty(internals.API.blockers)

    def test_no_other_module_names_one(self):
        private = re.compile(r"\btorch[\w.]*(\._[a-zA-Z]|\.ops\.aten)")
        for path in pathlib.Path(internals.__file__).parent.glob("*.py"):
            if not path.stem.endswith(("internals", "_test")):
                self.assertNotRegex(path.read_text(), private, path.name)

    def test_each_missing_or_changed_name_gives_the_generic_loop(self):
        auto = [
            layers.LSTM(2, recurrent_activation="hard_sigmoid"),
            layers.Bidirectional(layers.GRU(2)),
            layers.SimpleRNN(2),
        ]
        calls = list(zip(auto, (MASK, None, None)))
        expected = [twin_on_loop(f, X.shape)(X, mask=m) for f, m in calls]
        strict = layers.LSTM(2, use_cudnn=True)
        strict.build(X.shape)

        def check(path):
            record = RuntimeRecord()
            with (
                mock.patch.object(fallback, "_private_api_record", record),
                warnings.catch_warnings(record=True) as caught,
            ):
                warnings.simplefilter("always")
                for (layer, mask), wanted in zip(calls, expected):
                    self.assertAllClose(layer(X, mask=mask), wanted, 0, 0)
            self.assertLen([w for w in caught if path in str(w.message)], 1)
            with self.assertRaisesRegex(ValueError, re.escape(path)):
                strict(X)

        self.addCleanup(importlib.reload, internals)
        for path in internals.API.paths:
            with self.subTest(path):
                with replaced(path):
                    importlib.reload(internals)
                    # `torch.nn.Module` itself cannot run without its hooks.
                    if not path.endswith("_hooks"):
                        check(path)
                with replaced(path, object()):
                    importlib.reload(internals)
                check(path)

    def test_keras_imports_without_any_of_them(self):
        paths = internals.API.paths
        output = run_python(IMPORT_WITHOUT.format(paths=paths))
        for path in paths:
            self.assertIn(path, output)
