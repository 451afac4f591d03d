import os

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing

FEATURES, UNITS = 3, 5
X = np.random.default_rng(0).normal(size=(2, 4, FEATURES)).astype("float32")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def saved_weights(gates, seed=1):
    shapes = [(FEATURES, gates * UNITS), (UNITS, gates * UNITS)]
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in (*shapes, 2 * gates * UNITS)]


def run_as_cudnn(weights, x):
    """Keras 2 gave cuDNN each gate's block flat, to read as `(units, -1)`."""
    gates = weights[1].shape[1] // UNITS
    w, r = (
        [block.ravel().reshape(UNITS, -1) for block in np.hsplit(m, gates)]
        for m in weights[:2]
    )
    bw, br = weights[2].reshape(2, gates, UNITS)
    h = c = np.zeros((len(x), UNITS))
    for step in x.swapaxes(0, 1):
        a = [step @ w[k].T + bw[k] for k in range(gates)]
        b = [h @ r[k].T + br[k] for k in range(gates)]
        first, second = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
        if gates == 3:
            h = first * h + (1 - first) * np.tanh(a[2] + second * b[2])
        else:
            c = second * c + first * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
    return h


class CudnnWeightsTest(testing.TestCase):
    def load(self, layer, weights, **kwargs):
        path = os.path.join(self.get_temp_dir(), "weights_from_keras_2.h5")
        with h5py.File(path, "w") as file:
            file.attrs["layer_names"] = [layer.name]
            group = file.create_group(layer.name)
            names = [f"w{i}" for i in range(len(weights))]
            group.attrs["weight_names"] = names
            group.update(zip(names, weights))
        model = models.Sequential([layers.Input(X.shape[1:]), layer])
        model.load_weights(path, **kwargs)
        return model

    @parameterized.product(name=("LSTM", "GRU"), by_name=(False, True))
    def test_computes_what_cudnn_did(self, name, by_name):
        weights = saved_weights(4 if name == "LSTM" else 3)
        layer = getattr(layers, name)(UNITS)
        model = self.load(layer, weights, by_name=by_name)
        self.assertAllClose(model(X), run_as_cudnn(weights, X), atol=1e-5)

    def test_bidirectional_in_a_nested_model(self):
        forward, backward = saved_weights(4), saved_weights(4, seed=2)
        nested = models.Sequential([layers.Bidirectional(layers.LSTM(UNITS))])
        model = self.load(nested, forward + backward)
        both = [run_as_cudnn(forward, X), run_as_cudnn(backward, X[:, ::-1])]
        self.assertAllClose(model(X), np.hstack(both), atol=1e-5)

    def test_ordinary_weights_are_untouched(self):
        weights = saved_weights(4)
        weights[2] = weights[2][: 4 * UNITS]
        loaded = self.load(layers.LSTM(UNITS), weights).get_weights()
        for actual, expected in zip(loaded, weights, strict=True):
            self.assertAllClose(actual, expected)

    @parameterized.parameters(
        ("LSTM", 4, {"recurrent_activation": "hard_sigmoid"}),
        ("GRU", 3, {"reset_after": False}),
    )
    def test_layer_that_computes_something_else(self, name, gates, arguments):
        layer = getattr(layers, name)(UNITS, **arguments)
        with self.assertRaisesRegex(ValueError, f"CuDNN{name}.*{name}\\(5\\)"):
            self.load(layer, saved_weights(gates))
        with self.assertWarnsRegex(UserWarning, "Skipping loading"):
            self.load(layer, saved_weights(gates), skip_mismatch=True)

    def test_a_cell_with_other_weights_loads_as_before(self):
        class Adding(layers.GRUCell):
            def build(self, input_shape):
                self.scale = self.add_weight((FEATURES,))

            def call(self, inputs, states, training=False):
                total = states[0] + self.scale * inputs
                return total, [total]

        layer = layers.RNN(Adding(FEATURES))
        model = self.load(layer, [np.full(FEATURES, 2.0)])
        self.assertAllClose(model(X), 2 * X.sum(axis=1), atol=1e-5)

    def test_other_sizes_are_a_plain_mismatch(self):
        with self.assertRaisesRegex(ValueError, "Shape mismatch"):
            self.load(layers.LSTM(2 * UNITS), saved_weights(4))
