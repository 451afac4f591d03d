from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "jax":
    import jax

    from keras.src.backend.jax.recurrent import loop

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class ScanTest(testing.TestCase):
    @parameterized.parameters("scan", "hoisted_scan")
    def test_matches_the_generic_loop(self, name):
        options = {"go_backwards": True, "zero_output_for_mask": True}
        layer = layers.GRU(2, return_sequences=True, use_cudnn=False, **options)
        x, mask = jax.numpy.array(X), jax.numpy.array(X[..., 0] > 0)
        expected = layer(x, mask=mask)
        activations = (layer.activation, layer.recurrent_activation)
        spec = Spec(
            "gru", "float32", 2, *activations, return_sequences=True, **options
        )
        states = layer.get_initial_state(2)
        call = RNNCall(spec, x, *layer.trainable_weights, states, mask)
        self.assertAllClose(getattr(loop, name)(call)[1], expected, 1e-5)


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class CachedScanTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        loop._compile.cache_clear()
        spy = mock.patch.object(loop, "as_result", wraps=loop.as_result)
        self.traces = self.enterContext(spy)

    @parameterized.parameters("LSTM", "GRU")
    def test_an_eager_call_is_compiled_once_and_reads_new_weights(self, name):
        layer = getattr(layers, name)(2, recurrent_activation="hard_sigmoid")
        layer(X)
        layer.set_weights([w + 0.1 for w in layer.get_weights()])
        self.assertAllClose(layer(X), twin_on_loop(layer, X.shape)(X))
        self.traces.assert_called_once()

    def test_each_shape_has_an_entry_in_a_bounded_cache(self):
        layer = layers.LSTM(2, activation="relu")
        for steps in (1, 2, 1):
            layer(X[:, :steps])
        info = loop._compile.cache_info()
        self.assertEqual((info.misses, info.hits), (2, 1))
        self.assertEqual(info.maxsize, loop.CACHE_SIZE)

    def test_a_trace_keeps_the_generic_loop(self):
        layer = layers.LSTM(2, activation="relu")
        layer.build(X.shape)
        jax.make_jaxpr(lambda x: layer(x))(X)
        # Here the inputs are constants, and not tracers.
        jax.make_jaxpr(lambda: layer(X))()
        self.traces.assert_not_called()

    @parameterized.parameters("LSTM", "GRU")
    def test_a_users_activation_is_not_cached(self, name):
        scale = [1.0]
        layer = getattr(layers, name)(2, activation=lambda x: x * scale[0])
        self.assertNotAllClose(layer(X), np.zeros((2, 2)))
        scale[0] = 0.0
        self.assertAllClose(layer(X), np.zeros((2, 2)))

    def test_half_precision_sums_gradients_in_full_precision(self):
        layer = layers.LSTM(2, return_sequences=True, dtype="mixed_float16")
        x = np.ones((1, 600, 4), "float32")
        gradients = []
        for each in (twin_on_loop(layer, x.shape), layer):
            others = [v.value for v in each.non_trainable_variables]

            def loss(weights):
                y = each.stateless_call(weights, others, x)[0]
                return 1000 * y.astype("float32").sum()

            weights = [v.value * 0 for v in each.trainable_variables]
            gradients.append(jax.grad(loss)(weights)[0])
        self.assertGreater(gradients[0].max(), np.finfo("float16").max)
        self.assertAllClose(*gradients, rtol=1e-2)
        self.traces.assert_called_once()
