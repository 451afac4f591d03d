from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config

if config.backend() == "jax":
    import jax

X = np.ones((2, 3, 4), "float32")
FUNCTIONS = ("is_cudnn_available", "is_config_cudnn_compatible")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class CudnnTest(testing.TestCase):
    def pretend(self, gpu=True):
        """Pretends a machine, and returns its kernel, which always fails."""
        found = mock.patch.object(backend.rnn, "_is_gpu_available", lambda: gpu)
        self.enterContext(found)
        # Whatever calls the kernel first asks for the size of its reserve.
        target = "jaxlib.gpu_rnn.compute_rnn_workspace_reserve_space_sizes"
        failure = RuntimeError("no DNN support")
        kernel = mock.patch(target, side_effect=failure, create=True)
        return self.enterContext(kernel)

    def assertBlockedBy(self, layer, expected):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)

    def test_no_gpu(self):
        self.pretend(gpu=False)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertBlockedBy(layers.LSTM(2, use_cudnn=True), ["no_gpu"])

    def test_gru_scan_is_not_cudnn(self):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), ["no_kernel"])

    def test_jaxs_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(jax.numpy.tanh, "sigmoid", False), True)
        self.assertIs(check(jax.nn.relu, "sigmoid", False), False)

    def test_kernel_failure(self):
        self.pretend()
        self.assertBlockedBy(layers.LSTM(2, use_cudnn=True), ["kernel_failed"])

    @parameterized.parameters(*FUNCTIONS)
    def test_a_no_keeps_layers_off_the_kernel(self, function):
        kernel = self.pretend()
        with mock.patch.object(backend.rnn, function, return_value=False):
            layers.LSTM(2)(X)
            layers.Bidirectional(layers.LSTM(2))(X)
        kernel.assert_not_called()
        layers.LSTM(2)(X)
        kernel.assert_called()

    def test_error_survives_jit(self):
        layer = layers.LSTM(2, activation="relu", use_cudnn=True)
        layer.build(X.shape)
        self.pretend()
        self.assertBlockedBy(jax.jit(lambda x: layer(x)), ["activation"])
