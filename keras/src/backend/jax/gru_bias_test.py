import numpy as np
import pytest

from keras.src import layers
from keras.src import testing
from keras.src.backend import config

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class GRUBiasTest(testing.TestCase):
    def test_no_bias_in_half_precision(self):
        layer = layers.GRU(3, use_bias=False, dtype="mixed_float16")
        actual = layer(X)
        self.assertDType(actual, "float16")
        layer.use_cudnn = False
        self.assertAllClose(actual, layer(X), atol=5e-3)
