from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent import cpu

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
each_call = parameterized.product(name=("LSTM", "GRU"), mask=(None, MASK))


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class CpuKernelTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))

    def spy(self, name):
        op = getattr(torch, name)
        return self.enterContext(mock.patch.object(torch._VF, name, wraps=op))

    @each_call
    def test_runs_the_op(self, name, mask):
        layer = getattr(layers, name)(3, return_state=True)
        expected = twin_on_loop(layer, X.shape)(X, mask=mask)
        spy, actual = self.spy(name.lower()), layer(X, mask=mask)
        spy.assert_called_once()
        self.assertEqual(layer.last_runtime, "fused")
        self.assertAllClose(ops.stack(actual), ops.stack(expected), atol=1e-5)

    @each_call
    def test_states_can_be_detached_in_place(self, name, mask):
        layer = getattr(layers, name)(3, return_state=True)
        for state in layer(X, mask=mask)[1:]:
            self.assertFalse(state.detach_().requires_grad)
        self.assertEqual(layer.last_runtime, "fused")

    @each_call
    def test_gradients_are_contiguous(self, name, mask):
        layer = getattr(layers, name)(3)
        loss = layer(X, mask=mask).sum()
        weights = [weight.value for weight in layer.trainable_weights]
        for gradient in torch.autograd.grad(loss, weights):
            self.assertTrue(gradient.is_contiguous())
        self.assertEqual(layer.last_runtime, "fused")

    @parameterized.parameters("LSTM", "GRU")
    def test_one_step_does_not_repack_large_weights(self, name):
        layer = getattr(layers, name)(512, recurrent_initializer="zeros")
        spy = self.spy(name.lower())
        layer(np.ones((1, 1, 256), "float32"))
        spy.assert_not_called()
        self.assertEqual(layer.last_runtime, "loop")

    @parameterized.parameters((2, 0), (7, 0), (8, 1))
    def test_many_rows_still_need_enough_steps(self, steps, calls):
        layer = layers.LSTM(256, recurrent_initializer="glorot_uniform")
        x = np.ones((64, steps, 128), "float32")
        expected = twin_on_loop(layer, x.shape)(x, training=True)
        spy, actual = self.spy("lstm"), layer(x, training=True)
        self.assertEqual(spy.call_count, calls)
        self.assertAllClose(actual, expected, atol=1e-5)

    def test_long_training_takes_several_calls(self):
        self.enterContext(mock.patch.object(cpu, "_MAX_ELEMENTS", 2 * 3 * 3))
        layer = layers.LSTM(3, return_sequences=True)
        expected, spy = twin_on_loop(layer, X.shape)(X), self.spy("lstm")
        self.assertAllClose(layer(X), expected, atol=1e-5)
        self.assertEqual(spy.call_count, 2)

    def test_onednn_sees_few_shapes(self):
        layer, spy = layers.LSTM(3, return_state=True), self.spy("lstm")
        twin = twin_on_loop(layer, X.shape)
        for rows, steps in ((7, 9), (8, 9), (7, 4), (8, 10)):
            x = np.random.default_rng(0).normal(size=(rows, steps, 2))
            self.assertAllClose(ops.stack(layer(x)), ops.stack(twin(x)), 1e-5)
        shapes = {tuple(call.args[0].shape[:2]) for call in spy.call_args_list}
        self.assertEqual(shapes, {(1, 8), (2, 8), (4, 8), (8, 8)})

    def test_bits_do_not_depend_on_earlier_calls(self):
        layer, other, spy = layers.LSTM(16), layers.LSTM(2), self.spy("lstm")
        x = np.random.default_rng(0).normal(size=(7, 45, 2))

        def run():
            spy.reset_mock()
            y = layer(x)
            weights = [weight.value for weight in layer.trainable_weights]
            shapes = [call.args[0].shape for call in spy.call_args_list]
            return shapes, [y, *torch.autograd.grad(y.sum(), weights)]

        shapes, before = run()
        for steps in range(8, 28):
            other(x[:, :steps])
        shapes_after, after = run()
        # The shapes follow from the call alone, so from the first call on.
        self.assertEqual(shapes, [(size, 8, 2) for size in (32, 8, 4, 1)])
        self.assertEqual(shapes_after, shapes)
        self.assertTrue(all(map(torch.equal, before, after)))

    def test_bfloat16_does_not_need_onednn(self):
        layer = layers.LSTM(32, dtype="mixed_bfloat16")
        expected, spy = twin_on_loop(layer, X.shape)(X), self.spy("lstm")
        with mock.patch.object(torch.ops, "mkldnn", None):
            self.assertAllClose(layer(X), expected, atol=2e-2)
        spy.assert_not_called()
