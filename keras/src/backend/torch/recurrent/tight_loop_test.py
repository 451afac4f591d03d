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

    from keras.src.backend.torch.recurrent import packing
    from keras.src.backend.torch.recurrent import tight_loop

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 4, 2)).astype("float32")
MASK = np.array(
    [[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 1]], bool
)
CELLS = (("LSTM", {}), ("GRU", {}), ("GRU", {"reset_after": False}))
ARGUMENTS = (
    {"return_sequences": True, "go_backwards": True},
    {"activation": "relu", "recurrent_activation": "hard_sigmoid"},
    {"activation": "softsign", "use_bias": False},
    {"activation": "elu", "zero_output_for_mask": True},
    {"activation": "linear", "recurrent_dropout": 0.4, "dropout": 0.3},
)


def derivatives(layer, mask, order=1):
    x = ops.array(X.copy()).requires_grad_()
    states = [
        (ops.array(X[:, :3, 0]) + 0).requires_grad_() for _ in layer.state_size
    ]
    outputs = layer(x, mask=mask, initial_state=states, training=True)
    sources = [x, *states, *(w.value for w in layer.trainable_weights)]
    results = list(outputs)
    for remaining in reversed(range(order)):
        loss = sum(y.sin().sum() for y in outputs)
        outputs = torch.autograd.grad(loss, sources, create_graph=remaining > 0)
    return results + list(outputs)


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class TightLoopTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))
        spy = mock.Mock(wraps=tight_loop._Steps)
        self.steps = self.enterContext(
            mock.patch.object(tight_loop, "_Steps", spy)
        )
        self.enterContext(mock.patch.object(tight_loop, "_MIN_STEPS", 0))
        table = backend.rnn.table
        rows = (table.implementations[0], tight_loop.TightLoop())
        self.enterContext(mock.patch.object(table, "implementations", rows))

    def assertMatchesLoop(self, layer, function):
        expected = function(twin_on_loop(layer, X.shape))
        for a, e in zip(function(layer), expected, strict=True):
            self.assertAllClose(a, e, atol=2e-5, rtol=1e-4)
        self.steps.assert_called()

    def make(self, cell, **arguments):
        return getattr(layers, cell[0])(
            3,
            return_state=True,
            bias_initializer="random_normal",
            seed=1,
            **cell[1],
            **arguments,
        )

    @parameterized.product(cell=CELLS, arguments=ARGUMENTS, mask=(None, MASK))
    def test_outputs_and_gradients(self, cell, arguments, mask):
        layer = self.make(cell, **arguments)
        self.assertMatchesLoop(layer, lambda f: derivatives(f, mask))

    @parameterized.product(cell=CELLS, mask=(None, MASK))
    def test_second_order(self, cell, mask):
        layer = self.make(cell, recurrent_dropout=0.4)
        self.assertMatchesLoop(layer, lambda f: derivatives(f, mask, order=2))

    def test_inputs_are_read_in_blocks(self):
        limits = {"_BLOCK_ELEMENTS": 0, "_MIN_BLOCK_SLOTS": 4}
        self.enterContext(mock.patch.multiple(packing, **limits))
        for arguments in (ARGUMENTS[0], ARGUMENTS[-1]):
            layer = self.make(CELLS[0], **arguments)
            self.assertMatchesLoop(layer, lambda f: derivatives(f, MASK))

    def test_vectorized_jacobian(self):
        def jacobian(layer):
            return torch.autograd.functional.jacobian(
                lambda x: layer(x, mask=MASK), ops.array(X), vectorize=True
            )

        self.assertMatchesLoop(self.make(CELLS[0]), jacobian)

    def test_two_backward_passes(self):
        layer = self.make(CELLS[1])
        loss = layer(X, mask=MASK)[0].sum()
        weights = [weight.value for weight in layer.trainable_weights]
        first = torch.autograd.grad(loss, weights, retain_graph=True)
        for a, b in zip(first, torch.autograd.grad(loss, weights)):
            self.assertTrue(torch.equal(a, b) and a.is_contiguous())
        self.steps.assert_called_once()

    @parameterized.product(mask=(None, MASK))
    def test_results_can_be_changed_in_place(self, mask):
        def changed(layer):
            y, h, c = layer(X, mask=mask)
            c.detach_()
            loss = y.add_(1).square().sum() + h.mul_(2).sum()
            return torch.autograd.grad(loss, layer.cell.kernel.value)

        self.assertMatchesLoop(
            self.make(CELLS[0], return_sequences=True), changed
        )

    @parameterized.product(mask=(MASK, MASK & False))
    def test_work_follows_the_valid_steps(self, mask):
        x = np.where(mask[..., None], X, np.float32("nan"))
        self.assertMatchesLoop(self.make(CELLS[0]), lambda f: f(x, mask=mask))
        self.assertEqual(sum(self.steps.call_args.args[1].sizes), mask.sum())
