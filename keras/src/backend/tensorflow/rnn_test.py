from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config

if config.backend() == "tensorflow":
    import tensorflow as tf

X = np.ones((2, 3, 4), "float32")


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class CudnnTest(testing.TestCase):
    def pretend(self, gpu=True, build="cuda"):
        """Pretends a machine, and returns its kernel, which always fails."""
        info = {f"is_{name}_build": name == build for name in ("cuda", "rocm")}
        patch = mock.patch.object
        self.enterContext(patch(backend.rnn, "_is_gpu_available", lambda: gpu))
        self.enterContext(patch(tf.sysconfig, "get_build_info", lambda: info))
        failure = tf.errors.NotFoundError(None, None, "no DNN support")
        kernel = patch(tf.raw_ops, "CudnnRNNV3", side_effect=failure)
        return self.enterContext(kernel)

    def assertBlockedBy(self, layer, expected, **kwargs):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X, **kwargs)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)
        return str(caught.exception)

    @parameterized.parameters(
        (False, "cuda", "no_gpu"),
        (True, "rocm", "amd_gpu"),
        (True, "metal", "not_nvidia"),
    )
    def test_machine(self, gpu, build, code):
        self.pretend(gpu, build)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), [code])

    def test_build_without_cuda(self):
        self.pretend(gpu=False, build="cpu")
        layer = layers.GRU(2, use_cudnn=True)
        self.assertBlockedBy(layer, ["no_gpu", "no_cuda"])

    def test_auto_keeps_the_kernel_of_an_amd_gpu(self):
        kernel = self.pretend(build="rocm")
        self.assertEqual(layers.LSTM(2)(X).shape, (2, 2))
        kernel.assert_called_once()

    def test_tensorflows_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(tf.tanh, tf.sigmoid, False), True)
        self.assertIs(check(tf.nn.relu, tf.sigmoid, False), False)

    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_a_failure_of_the_kernel_is_quoted(self, cls):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        message = self.assertBlockedBy(
            cls(2, use_cudnn=True), ["kernel_failed"]
        )
        self.assertIn("no DNN support", message)

    def test_error_survives_autograph(self):
        layer = layers.LSTM(2, activation="relu", use_cudnn=True)
        self.pretend()
        self.assertBlockedBy(tf.function(lambda x: layer(x)), ["activation"])
