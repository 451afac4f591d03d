import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import optimizers
from keras.src import testing
from keras.src.backend import config

X = np.ones((3, 1, 1), "float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class StateRecoveryTest(testing.TestCase):
    @parameterized.product(
        method=("fit", "evaluate", "predict"),
        # The wrong batch is the first one, or the last.
        batch_size=(3, 2),
    )
    def test_a_wrong_batch_costs_no_weights(self, method, batch_size):
        layer = layers.SimpleRNN(1, stateful=True, unroll=True)
        model = models.Sequential([layers.Input((1, 1), batch_size=2), layer])
        model.compile(optimizers.SGD(0.0), "mse")
        # This leaves older weights in the trainer, which must not come back.
        model.predict_on_batch(X[:2])
        model.set_weights(weights := [w + 1 for w in model.get_weights()])

        data = (X,) if method == "predict" else (X, X[:, 0])
        with self.assertRaisesRegex(ValueError, "batch size"):
            getattr(model, method)(*data, batch_size=batch_size, verbose=0)
        for actual, expected in zip(model.get_weights(), weights):
            self.assertAllClose(actual, expected)
