import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


class SimulatedActivationLayerTest(GPUTestCase):
    @parameterized.parameters(("LSTM", "tanh"), ("SimpleRNN", "relu"))
    def test_reaches_the_kernel(self, name, function):
        if not backend.rnn.is_cudnn_available("simple") and name != "LSTM":
            self.skipTest("This backend has no kernel for it")
        layer = getattr(layers, name)(2, layers.Activation(function))
        self.assertKernelMatchesLoop(layer, X)

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_its_output_may_still_be_changed_in_place(self):
        layer = layers.LSTM(2, layers.Activation("tanh"), return_sequences=True)
        y = layer(X)
        y += 1
        y.sum().backward()
        self.assertEqual(self.kernel.backward, 1)

    @parameterized.parameters(
        {"activity_regularizer": "l2"}, {"dtype": "float16"}
    )
    def test_one_that_does_more_is_called(self, **options):
        layer = layers.LSTM(
            2, layers.Activation("tanh", **options), use_cudnn=True
        )
        with self.assertRaisesRegex(
            CudnnUnavailableError, "`activation` layer"
        ):
            layer(X)
