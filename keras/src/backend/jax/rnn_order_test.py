import numpy as np
import pytest

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import simulated_gpu

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class BackwardOrderTest(testing.TestCase):
    def run_on_kernel(self, layer):
        with simulated_gpu() as kernel:
            return np.asarray(layer(X)), kernel.forward

    def test_outputs_are_in_the_order_they_were_computed(self):
        layer = layers.LSTM(3, go_backwards=True, return_sequences=True)
        actual, calls = self.run_on_kernel(layer)
        self.assertEqual(calls, 1)
        layer.use_cudnn = False
        self.assertAllClose(actual, layer(X), atol=1e-5)
