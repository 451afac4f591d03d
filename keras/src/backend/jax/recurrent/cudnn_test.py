from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import pretended_gpu
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "jax":
    import jax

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
        mapped = jax.vmap(lambda x: layer(x))(X[None])[0]
        self.assertAllClose(mapped, twin(X), atol=1e-5)
        mask = X[..., 0] > 0
        actual = layer(X, mask=mask, training=True)
        self.assertAllClose(actual, twin(X, mask=mask), atol=1e-5)
        self.assertEqual((layer.last_runtime, kernel.forward), ("loop", 1))
        layer.use_cudnn = True
        self.assertEqual(self.codes(layer, mask=mask), ["amd_gpu", "mask"])

    @parameterized.parameters(
        (None, True),
        ("tensorfloat32", True),
        ("TF32_TF32_F32", True),
        ("float32", False),
        ("F32_F32_F32", False),
        ("BF16_BF16_F32_X6", False),
    )
    def test_tf32_follows_the_precision(self, precision, allows_tf32):
        self.enterContext(pretended_gpu())
        layer = layers.LSTM(2, use_cudnn=True)
        layer.build(X.shape)
        backend.rnn.is_cudnn_available()
        name = "jaxlib.gpu_rnn.compute_rnn_workspace_reserve_space_sizes"
        sizes = self.enterContext(mock.patch(name, return_value=(1, 1)))
        with jax.default_matmul_precision(precision):
            traced = jax.jit(lambda x: layer(x)).trace(X)
        traced.lower(lowering_platforms=("cuda",))
        flags = {call.args[-1] for call in sizes.call_args_list}
        self.assertEqual(flags, {allows_tf32})
