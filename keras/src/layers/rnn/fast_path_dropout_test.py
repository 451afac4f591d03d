import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing

X = np.random.default_rng(0).normal(size=(5, 3, 7)).astype("float32")


class FastPathDropoutTest(testing.TestCase):
    @parameterized.product(
        cls=(layers.LSTM, layers.GRU), dropout=(0.2, 1.0), implementation=(1, 2)
    )
    def test_follows_the_cell(self, cls, **arguments):
        arguments.update(
            kernel_initializer="ones", recurrent_initializer="ones"
        )
        actual, expected = (
            cls(2, seed=1, use_cudnn=use_cudnn, **arguments)(X, training=True)
            for use_cudnn in ("auto", False)
        )
        self.assertAllClose(actual, expected, atol=1e-5)
