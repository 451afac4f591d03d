import importlib.util
import os
import re
import warnings

import numpy as np
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)

X = np.ones((2, 3, 4), "float32")


def cudnn_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [str(w.message) for w in caught if "cuDNN" in str(w.message)]


class UseCudnnValuesTest(testing.TestCase):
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


class RequireCompatibleTest(testing.TestCase):
    def test_raises_at_construction_with_every_config_blocker(self):
        with self.assertRaisesRegex(ValueError, "require_compatible") as caught:
            layers.GRU(
                2,
                activation="relu",
                recurrent_dropout=0.1,
                reset_after=False,
                use_cudnn="require_compatible",
            )
        self.assertEqual(
            [blocker.code for blocker in caught.exception.blockers],
            ["activation", "recurrent_dropout", "reset_after"],
        )

    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_otherwise_acts_as_auto(self, layer_class):
        strict = layer_class(2, use_cudnn="require_compatible")
        strict = layers.Bidirectional(strict)
        auto = layers.Bidirectional(layer_class(2))
        self.assertEqual(strict(X).shape, auto(X).shape)
        self.assertEqual(strict.last_runtime, auto.last_runtime)
        self.assertEqual(strict.backward_layer.use_cudnn, "require_compatible")

    def test_covers_an_explicit_backward_layer(self):
        with self.assertRaisesRegex(CudnnUnavailableError, "'back'"):
            layers.Bidirectional(
                layers.LSTM(2, use_cudnn="require_compatible"),
                backward_layer=layers.LSTM(
                    2, go_backwards=True, unroll=True, name="back"
                ),
            )

    def test_survives_shape_inference(self):
        class Lazy(layers.Layer):
            def call(self, x):
                strict = {"use_cudnn": "require_compatible"}
                return layers.LSTM(2, unroll=True, **strict)(x)

        with self.assertRaises(CudnnUnavailableError) as caught:
            models.Sequential([layers.Input((3, 4)), Lazy()])
        self.assertEqual(caught.exception.blockers[0].code, "unroll")


class PolicyWithoutGPUTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a machine without cuDNN")

    def test_warn_is_silent(self):
        with cudnn_fallback_scope("warn"):
            self.assertEmpty(cudnn_warnings(layers.LSTM(2, "relu"), X))

    def test_error_is_about_the_configuration_only(self):
        with cudnn_fallback_scope("error"):
            layers.GRU(2)(X, mask=np.zeros((2, 3), bool))
            layers.LSTM(2, "relu", use_cudnn=False)(X)
            layer = layers.Bidirectional(layers.LSTM(2, "relu"))
            with self.assertRaisesRegex(
                ValueError, "policy is 'error'"
            ) as caught:
                layer(X)
        codes = [blocker.code for blocker in caught.exception.blockers]
        self.assertEqual(codes, ["activation"])

    def test_export_is_exempt(self):
        format, name = {
            "jax": ("tf_saved_model", "model"),
            "tensorflow": ("tf_saved_model", "model"),
            "torch": ("torch", "model.pt2"),
        }.get(config.backend(), (None, None))
        if not format or not importlib.util.find_spec("tensorflow"):
            self.skipTest("Cannot export")
        model = models.Sequential(
            [layers.Input(batch_shape=X.shape), layers.LSTM(2, "relu")]
        )
        path = os.path.join(self.get_temp_dir(), name)
        with cudnn_fallback_scope("error"):
            model.export(path, format=format, verbose=False)
            self.assertTrue(os.path.exists(path))
            self.assertRaises(CudnnUnavailableError, model, X)
