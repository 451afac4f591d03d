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
FUNCTIONS = ("is_cudnn_available", "is_config_cudnn_compatible")


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class CudnnTest(testing.TestCase):
    def pretend(self, gpu=True, cuda=True):
        """Pretends a machine, and returns its kernel, which always fails."""
        build = {"is_cuda_build": cuda, "is_rocm_build": False}
        patch = mock.patch.object
        self.enterContext(patch(backend.rnn, "_is_gpu_available", lambda: gpu))
        self.enterContext(patch(tf.sysconfig, "get_build_info", lambda: build))
        failure = tf.errors.NotFoundError(None, None, "no DNN support")
        kernel = patch(tf.raw_ops, "CudnnRNNV3", side_effect=failure)
        return self.enterContext(kernel)

    def assertBlockedBy(self, layer, expected):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)

    @parameterized.parameters(
        (True, ["no_gpu"]), (False, ["no_gpu", "no_cuda"])
    )
    def test_no_gpu(self, cuda, expected):
        self.pretend(gpu=False, cuda=cuda)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), expected)

    def test_tensorflows_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(tf.tanh, tf.sigmoid, False), True)
        self.assertIs(check(tf.nn.relu, tf.sigmoid, False), False)

    def test_kernel_failure(self):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.assertBlockedBy(layers.LSTM(2, use_cudnn=True), ["kernel_failed"])

    @parameterized.product(function=FUNCTIONS, cls=(layers.LSTM, layers.GRU))
    def test_a_no_keeps_layers_off_the_kernel(self, function, cls):
        kernel = self.pretend()
        with mock.patch.object(backend.rnn, function, return_value=False):
            cls(2)(X)
            layers.Bidirectional(cls(2))(X)
        kernel.assert_not_called()
        cls(2)(X)
        kernel.assert_called_once()

    def test_error_survives_autograph(self):
        layer = layers.LSTM(2, activation="relu", use_cudnn=True)
        self.pretend()
        self.assertBlockedBy(tf.function(lambda x: layer(x)), ["activation"])
