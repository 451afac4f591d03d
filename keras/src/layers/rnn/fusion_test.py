import numpy as np
import pytest

from keras.src import layers
from keras.src import ops
from keras.src import saving
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.array([[[1.0], [2.0], [3.0]]], "float32")
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}


def lstm(**kwargs):
    return layers.LSTM(1, **ONES, **kwargs)


class SimulatedFusionTest(GPUTestCase):
    def assertTwoCallsGive(self, layer, expected):
        self.assertAllClose(layer(X), [expected], atol=1e-3)
        self.assertEqual(self.kernel.forward, 2)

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
        self.assertTwoCallsGive(layer, [0.859, 0.963])

    def test_subclass(self):
        class Negated(layers.LSTM):
            def call(self, sequences, initial_state=None):
                return -super().call(sequences, initial_state)

        with saving.CustomObjectScope({"Negated": Negated}):
            layer = layers.Bidirectional(Negated(1, **ONES))
        self.assertTwoCallsGive(layer, [-0.963, -0.859])

    def test_activity_regularizer(self):
        layer = layers.Bidirectional(lstm(activity_regularizer="l1"))
        self.assertTwoCallsGive(layer, [0.963, 0.859])
        loss = ops.sum(ops.stack(layer.losses))
        self.assertAllClose(loss, 0.01 * (0.963 + 0.859), atol=1e-4)

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_hook(self):
        layer = layers.Bidirectional(lstm())
        layer.backward_layer.register_forward_hook(lambda _, x, y: -y)
        self.assertTwoCallsGive(layer, [0.963, -0.859])


@pytest.mark.gpu
class RealFusionTest(SimulatedFusionTest):
    simulated = False
