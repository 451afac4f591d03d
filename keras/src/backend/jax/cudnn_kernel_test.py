from unittest import mock

import numpy as np
import pytest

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


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class JaxCudnnKernelTest(testing.TestCase):
    def pretend(self, gpu=True, rocm=False):
        """Pretends a machine, and returns its kernel, which always fails."""
        for target, value in (
            ("keras.src.backend.jax.rnn._is_gpu_available", gpu),
            ("keras.src.backend.jax.cudnn_kernel.is_rocm", rocm),
        ):
            self.enterContext(mock.patch(target, return_value=value))
        failure = RuntimeError("no DNN support")
        target = "jax.experimental.rnn.rnn_fwd_p.bind"
        return self.enterContext(mock.patch(target, side_effect=failure))

    def test_no_gpu(self):
        self.pretend(gpu=False)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertEqual(codes(layers.LSTM(2, use_cudnn=True)), ["no_gpu"])

    def test_gru_scan_is_not_cudnn(self):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.assertEqual(codes(layers.GRU(2, use_cudnn=True)), ["no_kernel"])
        with mock.patch.object(backend.rnn, "gru", wraps=backend.rnn.gru) as f:
            self.assertEmpty(codes(layers.GRU(2)))
        f.assert_called_once()

    def test_dtype(self):
        self.pretend()
        layer = layers.LSTM(2, use_cudnn=True, dtype="mixed_float16")
        self.assertEqual(codes(layer), ["dtype"])

    def test_mask_on_miopen(self):
        self.pretend(rocm=True)
        layer = layers.LSTM(2, use_cudnn=True)
        self.assertIn("mask", codes(layer, mask=np.ones((2, 3), bool)))

    def test_precision(self):
        import jax

        self.pretend()
        with jax.default_matmul_precision("bfloat16"):
            self.assertEqual(
                codes(layers.LSTM(2, use_cudnn=True)), ["precision"]
            )

    def test_symbolic_shape(self):
        import jax

        self.pretend()
        layer = layers.LSTM(2, use_cudnn=True)
        layer.build((None, 3, 4))
        shape = jax.export.symbolic_shape("b, 3, 4")
        with self.assertRaisesRegex(NotImplementedError, "symbolic shape"):
            jax.eval_shape(layer, jax.ShapeDtypeStruct(shape, "float32"))

    def test_kernel_failure_is_chained(self):
        kernel = self.pretend()
        with self.assertRaisesRegex(ValueError, "no DNN support") as caught:
            layers.LSTM(2, use_cudnn=True)(np.ones((2, 3, 4)))
        self.assertIs(caught.exception.__cause__, kernel.side_effect)

    def test_amd_gpu_still_gets_the_kernel_under_auto(self):
        kernel = self.pretend(rocm=True)
        self.assertEqual(codes(layers.LSTM(2, use_cudnn=True)), ["amd_gpu"])
        with self.assertWarnsRegex(UserWarning, "no DNN support"):
            layers.LSTM(2)(np.ones((2, 3, 4)))
        kernel.assert_called_once()

    def test_error_survives_jit(self):
        import jax

        layer = layers.LSTM(2, activation="relu", use_cudnn=True)
        layer.build((None, 3, 4))
        with self.assertRaisesRegex(NotImplementedError, "^Layer ") as caught:
            jax.jit(lambda x: layer(x))(np.ones((2, 3, 4), "float32"))
        self.assertEqual(caught.exception.blockers[0].code, "activation")
