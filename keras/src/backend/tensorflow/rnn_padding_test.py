import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.arange(4) < np.array([[4], [2], [1]])


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class SimulatedPaddingTest(GPUTestCase):
    @parameterized.product(
        cls=(layers.LSTM, layers.GRU),
        return_sequences=(False, True),
        go_backwards=(False, True),
        zero_output_for_mask=(False, True),
    )
    def test_outputs_on_padding(self, cls, **arguments):
        layer = cls(3, return_state=True, **arguments)
        self.assertKernelMatchesLoop(layer, X, mask=ops.array(MASK))

    def test_bidirectional(self):
        layer = layers.Bidirectional(layers.GRU(3, return_sequences=True))
        self.assertKernelMatchesLoop(layer, X, mask=ops.array(MASK))


@pytest.mark.gpu
class RealPaddingTest(SimulatedPaddingTest):
    simulated = False
