from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src import regularizers
from keras.src import testing
from keras.src.backend import config

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}


@parameterized.product(name=("LSTM", "GRU"), mask=(None, MASK))
class ObservedCellTest(testing.TestCase):
    def assertBlocked(self, layer, reason):
        layer.use_cudnn = True
        self.assertRaisesRegex(ValueError, f"cell=.*{reason}", layer, X)

    def test_patched_class(self, name, mask):
        layer = getattr(layers, name)(2, **ONES)
        expected, call = 2 * layer(X, mask=mask), type(layer.cell).call

        def doubled(self, inputs, states, training=False):
            output, states = call(self, inputs, states)
            return 2 * output, states

        with mock.patch.object(type(layer.cell), "call", doubled):
            self.assertAllClose(layer(X, mask=mask), expected, atol=1e-5)
            self.assertBlocked(layer, "its own `call`")

    def test_cell_of_another_kind(self, name, mask):
        class Sum(layers.Layer):
            def call(self, inputs, states):
                return states[0] + inputs[:, :2], list(states)

        layer = getattr(layers, name)(2)
        layer.cell = Sum()
        states = [np.zeros((2, 2), "float32")] * len(layer.state_size)
        output = layer(X, mask=mask, initial_state=states)
        self.assertAllClose(output[1], X[1, -1, :2])
        self.assertBlocked(layer, "its own step")

    def test_subclass_without_the_usual_weights(self, name, mask):
        class Sum(getattr(layers, f"{name}Cell")):
            def build(self, input_shape):
                self.built = True

            def call(self, inputs, states, training=False):
                return inputs[:, :2], list(states)

        layer = getattr(layers, name)(2)
        layer.cell = Sum(2)
        for each in (layer, layers.RNN(Sum(2))):
            self.assertAllClose(each(X, mask=mask)[1], X[1, -1, :2])
        self.assertBlocked(layer, "its own `call`")

    def test_subclass_with_its_own_dropout(self, name, mask):
        class DropsLargeInputs(getattr(layers, f"{name}Cell")):
            def get_dropout_mask(self, step_input):
                return ops.cast(step_input < 0.5, "float32")

        layer = getattr(layers, name)(2)
        layer.cell = DropsLargeInputs(2, dropout=0.5, **ONES)
        expected = getattr(layers, name)(2, **ONES)(X * (X < 0.5), mask=mask)
        actual = layer(X, mask=mask, training=True)
        self.assertAllClose(actual, expected, atol=1e-5)
        self.assertBlocked(layer, "its own `get_dropout_mask`")

    def test_replaced_weight(self, name, mask):
        layer = getattr(layers, name)(2)
        layer.build(X.shape)
        layer.cell.kernel = layer.cell.kernel * 0
        self.assertAllClose(layer(X, mask=mask), np.zeros((2, 2)))
        self.assertBlocked(layer, "replaced `kernel`")

    @pytest.mark.skipif(config.backend() != "torch", reason="Needs eager steps")
    def test_activity_regularizer(self, name, mask):
        losses = []
        for use_cudnn in (False, "auto"):
            layer = getattr(layers, name)(2, use_cudnn=use_cudnn, **ONES)
            layer.cell.activity_regularizer = regularizers.L2()
            layer(X, mask=mask)
            losses.append(sum(layer.losses))
        self.assertGreater(losses[0], 0)
        self.assertAllClose(*losses)
        self.assertBlocked(layer, "activity regularizer")

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_hook(self, name, mask):
        layer, hook = getattr(layers, name)(2), mock.Mock(return_value=None)
        layer.cell.register_forward_hook(hook)
        layer(X, mask=mask)
        self.assertGreaterEqual(hook.call_count, X.shape[1])
        self.assertBlocked(layer, "has a hook")
