import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "jax":
    import jax
    from jax.experimental import rnn as jax_rnn

    from keras.src.backend.jax.recurrent import lstm_kernel
    from keras.src.testing.simulated_gpu_jax import column_major_layouts

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


def outputs_and_gradients(*stack):
    def run(weights, x):
        for layer, own in zip(stack, weights):
            others = layer.non_trainable_variables
            x = layer.stateless_call(own, [v.value for v in others], x)[0]
        return (x**2).sum(), x

    weights = [[v.value for v in x.trainable_variables] for x in stack]
    return jax.jit(jax.grad(run, (0, 1), has_aux=True))(weights, X)


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class SimulatedLSTMKernelTest(GPUTestCase):
    def test_both_passes_match_jaxs_reference(self):
        def reference(x, h, c, flat):
            weights = jax_rnn.unpack_lstm_weights(flat, 2, 2, 1, False)
            sizes = (2, 2, 1, 0.0, False)
            return list(jax_rnn.lstm_ref(x, h, c, *weights, lengths, *sizes))

        @jax.jit
        def both_passes(*operands):
            results, saved = lstm_kernel.forward(*operands)
            return results, lstm_kernel.backward(operands, saved, results)

        lengths = np.array([4, 1, 2], "int32")
        operands = (X, X[None, :, 0], X[None, :, 1], np.resize(X, 48))
        expected, pullback = jax.vjp(reference, *operands)
        actual = both_passes(*operands, lengths)
        self.assertAllSame(actual, (expected, pullback(expected)), 1e-4)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    @parameterized.parameters(False, True)
    def test_buffers_are_row_major(self, is_bidirectional):
        # For a GPU, XLA passes this layer's result on without transposing it.
        before = layers.Conv1D(2, 3, padding="same")
        before.build(X.shape)
        layer = layers.LSTM(3, return_sequences=True)
        if is_bidirectional:
            layer = layers.Bidirectional(layer)
        expected = outputs_and_gradients(before, twin_on_loop(layer, X.shape))
        if self.simulated:
            self.enterContext(column_major_layouts())
        self.assertAllSame(outputs_and_gradients(before, layer), expected, 1e-4)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    @parameterized.parameters(False, True)
    def test_a_pullback_can_be_called_twice(self, is_compiled):
        def twice(layer, x):
            y, pullback = jax.vjp(layer, x)
            return pullback(y), pullback(y + 1)

        run = jax.jit(twice, static_argnums=0) if is_compiled else twice
        layer = layers.LSTM(3)
        expected = run(twin_on_loop(layer, X.shape), X)
        self.assertAllSame(run(layer, X), expected)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 2))


@pytest.mark.gpu
class RealLSTMKernelTest(SimulatedLSTMKernelTest):
    simulated = False
