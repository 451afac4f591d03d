import numpy as np
import pytest

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import twin_on_loop

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class GRUBiasTest(testing.TestCase):
    def test_no_bias_in_half_precision(self):
        layer = layers.GRU(3, use_bias=False, dtype="mixed_float16")
        expected = twin_on_loop(layer, X.shape)(X)
        self.assertDType(layer(X), "float16")
        self.assertAllClose(layer(X), expected, atol=5e-3)
