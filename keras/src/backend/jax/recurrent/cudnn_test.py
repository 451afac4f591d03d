import sys
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "jax":
    import jax

    from keras.src.backend.jax.recurrent.cudnn import version_blockers

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class CudnnLimitsTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if backend.rnn._is_gpu_available():
            self.skipTest("Needs a CPU")

    def codes(self, layer, x=X, **kwargs):
        with self.assertRaises(NotImplementedError) as caught:
            jax.eval_shape(lambda x: layer(x, **kwargs), x)
        return [blocker.code for blocker in caught.exception.blockers]

    def test_dtype_and_precision(self):
        self.enterContext(simulated_gpu())
        layer = layers.LSTM(2, use_cudnn=True, dtype="mixed_float16")
        layer.build(X.shape)
        with jax.default_matmul_precision("bfloat16"):
            self.assertEqual(self.codes(layer), ["dtype", "precision"])

    def test_symbolic_shape(self):
        self.enterContext(simulated_gpu())
        layer = layers.LSTM(2, use_cudnn=True)
        layer.build(X.shape)
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3, 4"), "f")
        self.assertIn("tracing", self.codes(layer, x))

    def test_miopen_has_its_own_gate_order_and_no_mask(self):
        kernel = self.enterContext(simulated_gpu(rocm=True))
        layer = layers.LSTM(2, bias_initializer="random_normal")
        twin = twin_on_loop(layer, X.shape)
        self.assertAllClose(layer(X), twin(X), atol=1e-5)
        self.assertEqual((layer.last_runtime, kernel.forward), ("fused", 1))
        mask = X[..., 0] > 0
        self.assertAllClose(layer(X, mask=mask), twin(X, mask=mask), atol=1e-5)
        self.assertEqual((layer.last_runtime, kernel.forward), ("loop", 1))
        layer.use_cudnn = True
        self.assertEqual(self.codes(layer, mask=mask), ["amd_gpu", "mask"])

    @parameterized.parameters("rnn_abstract_eval", "lstm_ref")
    def test_a_jax_that_lacks_a_private_name_gets_the_loop(self, name):
        kernel = self.enterContext(simulated_gpu())
        jax_rnn, package = jax.experimental.rnn, backend.jax
        self.assertEmpty(version_blockers())
        for namespace in (vars(jax_rnn), vars(package), sys.modules):
            self.enterContext(mock.patch.dict(namespace))
        delattr(jax_rnn, name)
        del package.lstm_kernel
        del sys.modules["keras.src.backend.jax.lstm_kernel"]
        del sys.modules["keras.src.backend.jax.recurrent.gpu_lstm"]
        version_blockers.cache_clear()
        self.addCleanup(version_blockers.cache_clear)

        layer = layers.LSTM(2)
        expected = twin_on_loop(layer, X.shape)(X)
        self.assertAllClose(layer(X), expected)
        self.assertEqual((layer.last_runtime, kernel.forward), ("loop", 0))
        with self.assertRaisesRegex(NotImplementedError, f"lacks.*{name}"):
            layers.LSTM(2, use_cudnn=True)(X)
