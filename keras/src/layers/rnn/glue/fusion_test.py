import numpy as np
import pytest

from keras.src import layers
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.array([[[1.0], [2.0], [3.0]]], "float32")
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}


def lstm(**kwargs):
    return layers.LSTM(1, **ONES, **kwargs)


class SimulatedFusionTest(GPUTestCase):
    @pytest.mark.skipif(config.backend() == "tensorflow", reason="Makes two")
    def test_one_call_serves_both_directions(self):
        layer = layers.Bidirectional(
            lstm(return_sequences=True, return_state=True)
        )
        self.assertKernelMatchesLoop(layer, X)
        self.assertEqual(self.kernel.forward, 1)

    def test_swapped_directions(self):
        layer = layers.Bidirectional(
            lstm(go_backwards=True), backward_layer=lstm()
        )
        self.assertAllClose(layer(X), [[0.859, 0.963]], atol=1e-3)
        self.assertEqual(self.kernel.forward, 2)


@pytest.mark.gpu
class RealFusionTest(SimulatedFusionTest):
    simulated = False
