import re
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.layers.rnn import dispatch
from keras.src.utils import traceback_utils

X = np.ones((2, 3, 4), "float32")


def blocked_lstm():
    return layers.LSTM(2, activation="relu", use_cudnn=True, name="encoder")


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = blocked_lstm()

    def call(self, x):
        return self.lstm(x)


class DispatchTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        # As users have it. The filter rebuilds most exceptions.
        traceback_utils.enable_traceback_filtering()

    def error_of(self, function, *args, **kwargs):
        with self.assertRaises(cudnn.CudnnUnavailableError) as caught:
            function(*args, **kwargs)
        return caught.exception

    def assertBlamesEncoder(self, function, *args, **kwargs):
        error = self.error_of(function, *args, **kwargs)
        self.assertStartsWith(str(error), "Layer 'encoder' (LSTM) has use_")
        self.assertEqual(error.blockers[0].code, "activation")

    def test_lists_every_blocker(self):
        arguments = {
            "activation": "relu",
            "recurrent_activation": "tanh",
            "recurrent_dropout": 0.2,
            "unroll": True,
            "reset_after": False,
        }
        layer = layers.GRU(2, use_cudnn=True, **arguments)
        error = self.error_of(layer, X[:0], training=True)
        codes = [b.code for b in error.blockers if b.kind == "config"]
        self.assertEqual(codes, list(arguments))
        self.assertIn("empty_input", [b.code for b in error.blockers])
        for name, value in arguments.items():
            self.assertIn(f"  - {name}={value!r}: ", str(error))

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_missing_gpu_is_not_blamed_on_the_layer(self, name, wrap):
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a machine without cuDNN")
        layer = getattr(layers, name)(2, use_cudnn=True)
        error = self.error_of(layers.Bidirectional(layer) if wrap else layer, X)
        self.assertEqual({b.kind for b in error.blockers}, {"environment"})

    def test_bidirectional_reports_both_directions_at_once(self):
        backward = layers.LSTM(2, go_backwards=True, unroll=True)
        layer = layers.Bidirectional(
            blocked_lstm(), backward_layer=backward, name="both"
        )
        error = self.error_of(layer, X)
        self.assertStartsWith(str(error), "Layer 'both' (Bidirectional)")
        codes = [blocker.code for blocker in error.blockers]
        self.assertContainsSubset({"activation", "unroll"}, codes)
        self.assertEqual(len(codes), len(set(codes)))

    def test_no_steps(self):
        error = self.error_of(layers.LSTM(2, use_cudnn=True), X[:, :0])
        self.assertIn("its shape is (2, 0, 4)", str(error))

    def test_error_survives_predict(self):
        model = models.Sequential([layers.Input((3, 4)), blocked_lstm()])
        self.assertBlamesEncoder(model, X)
        self.assertBlamesEncoder(model.predict, X, verbose=0)

    @pytest.mark.skipif(not backend.SUPPORTS_GRADIENT, reason="Cannot train")
    def test_error_survives_fit(self):
        model = models.Sequential([Block(), layers.Dense(1)])
        model.compile("sgd", "mse")
        self.assertBlamesEncoder(model.fit, X, np.ones((2, 1)), verbose=0)

    def test_nested_layer_builds_and_raises_when_called(self):
        head = layers.Dense(1)
        model = models.Sequential([layers.Input((3, 4)), Block(), head])
        self.assertTrue(head.built)
        self.assertBlamesEncoder(model, X)

    def test_sequential_does_not_swallow_an_error_from_build(self):
        class EagerBuild(Block):
            def build(self, input_shape):
                self.lstm(ops.convert_to_tensor(X))

        stack = [layers.Input((3, 4)), EagerBuild()]
        self.assertBlamesEncoder(models.Sequential, stack)

    def test_cause_survives_traceback_filtering(self):
        failure = NotImplementedError()
        failure.__cause__ = RuntimeError("bad driver")
        kernel = type(dispatch.get_kernel())
        with (
            mock.patch.object(dispatch, "find_blockers", return_value=[]),
            mock.patch.object(kernel, "run", side_effect=failure),
        ):
            model = models.Sequential([layers.LSTM(2, use_cudnn=True)])
            error = self.error_of(model, X)
        self.assertIs(error.__cause__, failure.__cause__)
        self.assertEqual([b.code for b in error.blockers], ["kernel_failed"])

    def test_layer_is_usable_after_the_error(self):
        layer = layers.GRU(2, activation="relu", dropout=0.5, use_cudnn=True)
        self.error_of(layer, X, training=True)
        layer.use_cudnn = "auto"
        self.assertEqual(layer(np.ones((5, 3, 4)), training=True).shape, (5, 2))

    @parameterized.parameters(
        (1, True), (0, False), (np.True_, True), (np.False_, False)
    )
    def test_boolean_like_values(self, value, expected):
        self.assertIs(layers.LSTM(2, use_cudnn=value).use_cudnn, expected)
        self.assertIs(layers.GRU(2, use_cudnn=value).use_cudnn, expected)

    @parameterized.product(value=("True", "Auto", None, 2, 0.5, [], np.ones(2)))
    def test_invalid_values(self, value):
        pattern = f"'auto', True, False.*use_cudnn={re.escape(repr(value))}"
        with self.assertRaisesRegex(ValueError, pattern):
            layers.LSTM(2, use_cudnn=value)

    def test_other_layers_have_no_use_cudnn(self):
        self.assertFalse(hasattr(layers.SimpleRNN(2), "use_cudnn"))
