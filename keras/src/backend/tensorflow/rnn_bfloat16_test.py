import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "tensorflow":
    import tensorflow as tf

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


def output_and_gradients(layer):
    with tf.GradientTape() as tape:
        y = layer(X)
    return y, tape.gradient(y, layer.trainable_weights)


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class SimulatedBfloat16Test(GPUTestCase):
    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_gradients_match_the_loop(self, cls):
        layer = cls(3, dtype="mixed_bfloat16")
        expected = output_and_gradients(twin_on_loop(layer, X.shape))
        actual = output_and_gradients(layer)
        self.assertEqual(actual[0].dtype, tf.bfloat16)
        self.assertAllSame(actual, expected, atol=0.1)
        self.assertEqual(self.kernel.forward, 1)


@pytest.mark.gpu
class RealBfloat16Test(SimulatedBfloat16Test):
    simulated = False
