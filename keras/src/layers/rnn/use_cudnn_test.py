import importlib
import types
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common import cudnn_rules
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


class UseCudnnTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        # As users have it. The filter rebuilds most exceptions.
        traceback_utils.enable_traceback_filtering()

    def error_of(self, function, *args, **kwargs):
        with self.assertRaises(NotImplementedError) as caught:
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
        error = self.error_of(layer, X, training=True)
        codes = [b.code for b in error.blockers if b.kind == "config"]
        self.assertEqual(codes, list(arguments))
        for name, value in arguments.items():
            self.assertIn(f"  - {name}={value!r}: ", str(error))

    def test_every_backend_judges_arguments_by_the_shared_rules(self):
        shared = cudnn_rules.is_config_cudnn_compatible
        self.assertIs(backend.rnn.is_config_cudnn_compatible, shared)

    @parameterized.product(cls=(layers.LSTM, layers.GRU), wrap=(False, True))
    def test_the_two_functions_decide(self, cls, wrap):
        layer = cls(2, use_cudnn=True)
        layer = layers.Bidirectional(layer) if wrap else layer
        for available, kind in ((False, "environment"), (True, "config")):
            with mock.patch.multiple(
                backend.rnn,
                is_cudnn_available=lambda *_: available,
                is_config_cudnn_compatible=lambda *_, **__: not available,
            ):
                error = self.error_of(layer, X)
            kinds = [blocker.kind for blocker in error.blockers]
            self.assertEqual(kinds[0], kind)
            self.assertEqual("config" in kinds, available)

    @parameterized.parameters(None, (np.ones((2, 3), bool),))
    def test_bidirectional_lists_all_that_its_layers_would(self, mask=None):
        both = layers.Bidirectional(
            blocked_lstm(),
            backward_layer=layers.GRU(2, go_backwards=True, unroll=True),
            name="both",
        )
        error = self.error_of(both, X, mask=mask)
        self.assertStartsWith(str(error), "Layer 'both' (Bidirectional)")
        expected = set()
        for layer in (both.forward_layer, both.backward_layer):
            expected.update(self.error_of(layer, X, mask=mask).blockers)
        self.assertCountEqual(error.blockers, expected)

    @parameterized.parameters(False, True)
    def test_backend_from_outside_keras(self, has_the_two_functions):
        plugin = types.SimpleNamespace(
            rnn=backend.rnn.rnn,
            lstm=mock.Mock(side_effect=NotImplementedError),
            cudnn_ok=lambda *_, **__: False,
        )
        if has_the_two_functions:
            plugin.is_cudnn_available = lambda *_: False
            plugin.is_config_cudnn_compatible = lambda activation, **_: (
                activation.__name__ == "tanh"
            )
        plain = layers.LSTM(2, use_cudnn=True)
        with mock.patch.object(backend, "rnn", plugin):
            self.assertIn("no cuDNN kernel", str(self.error_of(plain, X)))
            self.assertBlamesEncoder(blocked_lstm(), X)

    def test_error_survives_predict(self):
        model = models.Sequential([layers.Input((3, 4)), blocked_lstm()])
        self.assertBlamesEncoder(model.predict, X, verbose=0)

    @pytest.mark.requires_trainable_backend
    def test_error_survives_fit(self):
        model = models.Sequential([Block(), layers.Dense(1)])
        model.compile("sgd", "mse")
        self.assertBlamesEncoder(model.fit, X, np.ones((2, 1)), verbose=0)

    def test_nested_layer_builds_and_raises_when_called(self):
        head = layers.Dense(1)
        model = models.Sequential([layers.Input((3, 4)), Block(), head])
        self.assertTrue(head.built)
        self.assertBlamesEncoder(model, X)

    @pytest.mark.skipif(
        config.backend() not in ("jax", "tensorflow"), reason="Needs a tracer"
    )
    def test_a_trace_kept_from_shape_inference_hides_nothing(self):
        framework = importlib.import_module(config.backend())
        trace = getattr(framework, "jit", None) or framework.function
        lstm = blocked_lstm()
        lstm.build(X.shape)
        traced = trace(lambda x: lstm(x))
        with self.assertRaisesRegex(Exception, "activation='relu'"):
            backend.compute_output_spec(traced, layers.Input((3, 4), 2))
            backend.ops.convert_to_numpy(traced(ops.array(X)))

    def test_layer_is_usable_after_the_error(self):
        layer = layers.GRU(2, activation="relu", dropout=0.5, use_cudnn=True)
        self.error_of(layer, X, training=True)
        layer.use_cudnn = "auto"
        self.assertEqual(layer(np.ones((5, 3, 4)), training=True).shape, (5, 2))
