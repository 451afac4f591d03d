import functools
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import activations
from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent import chunks
    from keras.src.backend.torch.recurrent import loop

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 7, 2)).astype("float32")
MASK = np.array([[1] * 7, [1] + [0] * 6, [0, 0, 0, 1, 0, 0, 1], [0] * 7], bool)


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class LoopTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))

    def assertLoopMatches(self, layer, **kwargs):
        """Returns the number of steps in each run of the loop."""
        expected = twin_on_loop(layer, X.shape)(X, **kwargs)
        table = backend.rnn.table
        rows = (table.implementations[0], loop.Loop())
        with (
            mock.patch.object(table, "implementations", rows),
            mock.patch.object(loop, "run_loop", wraps=loop.run_loop) as spy,
        ):
            actual = layer(X, **kwargs)
        for a, e in zip(
            tree.flatten(actual), tree.flatten(expected), strict=True
        ):
            self.assertAllClose(a, e, atol=1e-5)
        return [c.args[0].inputs.shape[1] for c in spy.call_args_list]

    def test_a_wrapper_of_tanh_is_not_tanh(self):
        @functools.wraps(activations.tanh)
        def doubled(x):
            return 2 * activations.tanh(x)

        layer = layers.LSTM(3, doubled)
        actual = layer(X)
        self.assertEqual(layer.last_runtime, "loop")
        layer.use_cudnn = False
        self.assertAllClose(actual, layer(X), atol=1e-5)

    @parameterized.product(
        name=("LSTM", "GRU"),
        arguments=({"activation": "relu"}, {"recurrent_dropout": 0.5}),
    )
    def test_what_no_kernel_runs(self, name, arguments):
        layer = getattr(layers, name)(3, seed=1, dropout=0.3, **arguments)
        runs = self.assertLoopMatches(layer, mask=MASK, training=True)
        self.assertEqual(runs, [7])

    @parameterized.product(
        go_backwards=(False, True),
        return_sequences=(False, True),
        zero_output_for_mask=(False, True),
    )
    def test_long_inference_runs_in_chunks(self, **arguments):
        self.enterContext(
            mock.patch.object(chunks, "slots_per_chunk", lambda _: 12)
        )
        layer = layers.LSTM(3, return_state=True, **arguments)
        for mask in (None, MASK):
            with torch.no_grad():
                runs = self.assertLoopMatches(
                    layer, mask=mask, initial_state=[ops.ones((4, 3))] * 2
                )
            self.assertEqual(runs, [3, 3, 1])

    @parameterized.product(
        (
            {"name": "LSTM", "masked": True, "activation": "tanh"},
            {"name": "GRU", "masked": True, "activation": "selu"},
            {"name": "SimpleRNN", "masked": False, "activation": "tanh"},
        ),
        sliced=(False, True),
    )
    def test_wide_inputs_are_not_copied(self, name, masked, sliced, **options):
        x = torch.randn(12, 13, 8000, generator=torch.Generator())
        x = x[:, :12] if sliced else x
        mask = np.tri(*x.shape[:2], dtype=bool) if masked else None
        layer = getattr(layers, name)(2, **options)
        twin, saved = twin_on_loop(layer, x.shape), {}

        def save(tensor):
            storage = tensor.untyped_storage()
            saved[storage.data_ptr()] = storage.nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(save, lambda t: t):
            layer(x, mask=mask).sum().backward()
        twin(x, mask=mask).sum().backward()
        self.assertEqual(saved.pop(x.data_ptr()), 12 * 13 * 8000 * 4)
        self.assertLess(sum(saved.values()), x.nbytes / 10)
        for a, e in zip(layer.trainable_weights, twin.trainable_weights):
            self.assertAllClose(a.value.grad, e.value.grad, 1e-4, 1e-4)

    @parameterized.parameters(
        ("mixed_float16", MASK, True, 0),
        ("mixed_float16", None, False, 0),
        ("mixed_float16", None, True, 1),
        ("mixed_bfloat16", MASK, True, 1),
    )
    def test_half_precision(self, dtype, mask, reset_after, runs):
        """float16 stays on the generic loop wherever Keras has had it there."""
        layer = layers.GRU(3, dtype=dtype, reset_after=reset_after)
        expected = twin_on_loop(layer, X.shape)(X, mask=mask)
        with mock.patch.object(loop, "run_loop", wraps=loop.run_loop) as spy:
            self.assertAllClose(layer(X, mask=mask), expected, atol=3e-2)
        self.assertEqual(spy.call_count, runs)

    def test_last_output_can_be_changed_in_place(self):
        def gradient(layer):
            loss = layer(X[:, :1]).mul_(2).sum()
            return torch.autograd.grad(loss, layer.cell.kernel.value)[0]

        # tanh's backward pass reads its output.
        layer = layers.SimpleRNN(3)
        expected = gradient(twin_on_loop(layer, X.shape))
        with mock.patch.object(loop, "run_loop", wraps=loop.run_loop) as spy:
            self.assertAllClose(gradient(layer), expected, atol=1e-5)
        spy.assert_called_once()
