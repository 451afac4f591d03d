from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config


def codes(layer, batch_size=2, **kwargs):
    try:
        layer(ops.ones((batch_size, 3, 4)), **kwargs)
    except NotImplementedError as error:
        return [blocker.code for blocker in error.blockers]
    return []


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class TFCudnnKernelTest(testing.TestCase):
    def pretend(self, gpu=True, cuda=True, rocm=False):
        """Pretends a machine, and returns its kernel, which always fails."""
        import tensorflow as tf

        build = {"is_cuda_build": cuda, "is_rocm_build": rocm}
        for owner, name, value in (
            (backend.rnn, "_is_gpu_available", gpu),
            (tf.sysconfig, "get_build_info", build),
        ):
            self.enterContext(mock.patch.object(owner, name, lambda v=value: v))
        failure = tf.errors.InternalError(None, None, "no DNN support")
        return self.enterContext(
            mock.patch.object(tf.raw_ops, "CudnnRNNV3", side_effect=failure)
        )

    @parameterized.parameters(
        ({"gpu": False}, ["no_gpu"]),
        ({"gpu": False, "cuda": False}, ["no_gpu", "no_cuda"]),
        ({"cuda": False}, ["not_nvidia"]),
        ({"cuda": False, "rocm": True}, ["amd_gpu"]),
    )
    def test_machine(self, machine, expected):
        kernel = self.pretend(**machine)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertEqual(codes(layers.GRU(2, use_cudnn=True)), expected)
        kernel.assert_not_called()

    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_kernel_failure_is_chained(self, layer_class):
        kernel = self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        with self.assertRaisesRegex(ValueError, "no DNN support") as caught:
            layer_class(2, use_cudnn=True)(np.ones((2, 3, 4)))
        self.assertIs(caught.exception.__cause__, kernel.side_effect)

    def test_amd_gpu_still_gets_the_kernel_under_auto(self):
        kernel = self.pretend(cuda=False, rocm=True)
        with self.assertWarnsRegex(UserWarning, "no DNN support"):
            layers.LSTM(2)(np.ones((2, 3, 4)))
        kernel.assert_called_once()

    def test_cudnn_ok_takes_tensorflow_activations(self):
        import tensorflow as tf

        self.pretend()
        arguments = (tf.tanh, tf.sigmoid, False, True)
        self.assertTrue(backend.rnn.cudnn_ok(*arguments))
        self.assertFalse(backend.rnn.cudnn_ok(*arguments, reset_after=False))
        self.assertFalse(backend.rnn.cudnn_ok(tf.tanh, tf.sigmoid, 0, False))

    def test_error_survives_autograph(self):
        import tensorflow as tf

        layer = layers.LSTM(2, activation="relu", use_cudnn=True)

        @tf.function
        def function(x):
            return layer(x)

        with self.assertRaisesRegex(NotImplementedError, "^Layer ") as caught:
            function(tf.ones((2, 3, 4)))
        self.assertEqual(caught.exception.blockers[0].code, "activation")
