import numpy as np
import pytest

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config


@pytest.mark.skipif(config.backend() != "numpy", reason="NumPy only")
class CudnnTest(testing.TestCase):
    def test_configuration_is_judged_as_on_any_backend(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check("tanh", "sigmoid", unroll=False), True)
        self.assertIs(check("tanh", "sigmoid", unroll=True), False)

    def test_has_no_kernel(self):
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        with self.assertRaisesRegex(ValueError, "numpy backend has no cuDNN"):
            layers.LSTM(2, use_cudnn=True)(np.ones((2, 3, 4)))
