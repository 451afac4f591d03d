import importlib.util
import os
import warnings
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
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.cudnn_fallback import cudnn_fallback_scope
from keras.src.layers.rnn.cudnn_rules import get_kernel
from keras.src.testing.gpu_test_case import GPUTestCase

X = np.ones((2, 3, 4), "float32")


def cudnn_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [str(w.message) for w in caught if "cuDNN" in str(w.message)]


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


class SimulatedPolicyTest(GPUTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(cudnn_fallback_scope("warn"))

    def test_warns_once_per_layer_with_all_reasons(self):
        for _ in range(2):
            layer = layers.LSTM(2, "relu", unroll=True)
            (message,) = cudnn_warnings(lambda: [layer(X), layer(X)])
            self.assertRegex(message, "(?s)activation='relu'.*unroll=True")

    def test_quiet_cases(self):
        self.assertEmpty(cudnn_warnings(layers.LSTM(2), X))
        opted_out = layers.LSTM(2, "relu", use_cudnn=False)
        self.assertEmpty(cudnn_warnings(opted_out, X))
        with cudnn_fallback_scope("allow"):
            self.assertEmpty(cudnn_warnings(layers.LSTM(2, "relu"), X))

    @pytest.mark.skipif(config.backend() != "jax", reason="JAX lacks a GRU")
    def test_quiet_if_the_user_could_not_have_had_cudnn(self):
        self.assertEmpty(cudnn_warnings(layers.GRU(2, "relu"), X))

    def test_error_covers_the_input(self):
        layer = layers.LSTM(2)
        with cudnn_fallback_scope("error"):
            layer(X)
            with self.assertRaisesRegex(CudnnUnavailableError, "is empty"):
                layer(X[:0])

    def test_no_policy_hides_a_kernel_failure(self):
        failure = NotImplementedError()
        failure.__cause__ = RuntimeError("bad driver")
        with mock.patch.object(type(get_kernel()), "run", side_effect=failure):
            layer = layers.LSTM(2)
            with cudnn_fallback_scope("allow"):
                self.assertIn("bad driver", cudnn_warnings(layer, X)[0])
            self.assertEqual(layer.last_runtime, "loop")
            with cudnn_fallback_scope("error"):
                self.assertRaisesRegex(ValueError, "bad driver", layer, X)

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_warning_neither_breaks_nor_recompiles_a_graph(self):
        import torch

        layer, x, graphs = layers.LSTM(2), ops.ones(X.shape), []
        layer(x)
        compiled = torch.compile(
            layer, fullgraph=True, backend=lambda g, _: graphs.append(g) or g
        )
        (message,) = cudnn_warnings(lambda: [compiled(x), compiled(x)])
        self.assertIn("compiling", message)
        self.assertLen(graphs, 1)
        self.assertEqual(layer.last_runtime, "loop")


@pytest.mark.gpu
class RealPolicyTest(SimulatedPolicyTest):
    simulated = False
