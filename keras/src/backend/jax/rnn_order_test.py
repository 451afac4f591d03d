import numpy as np
import pytest

from keras.src import layers
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class SimulatedBackwardOrderTest(GPUTestCase):
    def test_outputs_are_in_the_order_they_were_computed(self):
        layer = layers.LSTM(3, go_backwards=True, return_sequences=True)
        self.assertKernelMatchesLoop(layer, X)


@pytest.mark.gpu
class RealBackwardOrderTest(SimulatedBackwardOrderTest):
    simulated = False
