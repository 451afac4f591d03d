import importlib.util
import os

import numpy as np
import pytest

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import saving
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.subprocess_utils import run_python

X = np.ones((2, 3, 4), "float32")


class LastRuntimeTest(testing.TestCase):
    def test_set_by_a_call_and_not_saved(self):
        layer = layers.GRU(2, reset_after=False)
        model = models.Sequential([layers.Input((3, 4)), layer])
        self.assertIsNone(layer.last_runtime)
        model.predict(X, verbose=0)
        self.assertEqual(layer.last_runtime, "loop")
        path = os.path.join(self.get_temp_dir(), "model.keras")
        model.save(path)
        self.assertIsNone(saving.load_model(path).layers[0].last_runtime)

    def test_generic_layers(self):
        layer = layers.Bidirectional(layers.SimpleRNN(2, "softsign"))
        self.assertIsNone(layer.last_runtime)
        layer(X)
        self.assertEqual(layer.last_runtime, "loop")

    def test_a_subclass_may_assign_it(self):
        class Timed(layers.LSTM):
            def call(self, sequences, initial_state=None):
                self.last_runtime = 0.25
                return super().call(sequences)

        layer = Timed(2)
        layer(X)
        self.assertEqual(layer.last_runtime, 0.25)

    def test_causes_no_retracing(self):
        layer, x, traces = (
            layers.GRU(2, reset_after=False),
            ops.ones(X.shape),
            [],
        )
        layer.build(X.shape)

        def call(x):
            traces.append(None)
            return layer(x)

        if config.backend() == "jax":
            compiled = importlib.import_module("jax").jit(call)
        elif config.backend() == "tensorflow":
            compiled = importlib.import_module("tensorflow").function(call)
        else:
            self.skipTest("torch.compile is tested with the fallback policy")
        compiled(x)
        self.assertEqual(layer.last_runtime, "loop")
        compiled(x)
        self.assertLen(traces, 1)

    @pytest.mark.skipif(
        config.backend() != "jax" or not importlib.util.find_spec("flax"),
        reason="Needs JAX and Flax",
    )
    def test_nnx(self):
        script = """
            import keras
            from flax import nnx

            layer, traces = keras.layers.GRU(2, reset_after=False), []
            # Keras marks any layer at its first call, which NNX sees.
            layer(keras.ops.ones((2, 3, 4)))
            layer._runtime_record.runtime = None
            call = nnx.jit(lambda layer, x: (traces.append(1), layer(x))[1])
            for _ in range(2):
                call(layer, keras.ops.ones((2, 3, 4)))
            print(layer.last_runtime, len(traces))
        """
        self.assertEqual(run_python(script, KERAS_NNX_ENABLED="1"), "loop 1")
