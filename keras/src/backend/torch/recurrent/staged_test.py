from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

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

RNG = np.random.default_rng(0)
X = RNG.normal(size=(29, 40, 2)).astype("float32")
LENGTHS = RNG.permutation([0, 0, 40, 21, *RNG.integers(1, 9, 25)])
RIGHT = np.arange(40) < LENGTHS[:, None]
MASKS = {"right": RIGHT, "holes": RNG.permuted(RIGHT, axis=1)}


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class StagedKernelTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))
        spy = mock.patch.object(torch._VF, "lstm", wraps=torch.lstm)
        self.op = self.enterContext(spy)

    def slots(self):
        return [
            call.args[0].shape[:2].numel() for call in self.op.call_args_list
        ]

    @parameterized.product(
        kind=list(MASKS),
        go_backwards=(False, True),
        return_sequences=(False, True),
    )
    def test_skips_padding_and_matches_the_loop(self, kind, **arguments):
        def run(layer, x):
            x, state = ops.array(x).requires_grad_(), ops.array(X[:, :3, 0])
            y = layer(x, mask=mask, initial_state=[state, state])
            sources = [x, *(w.value for w in layer.trainable_weights)]
            return y, *torch.autograd.grad(y.sin().sum(), sources)

        layer, mask = layers.LSTM(3, **arguments), MASKS[kind]
        expected = run(twin_on_loop(layer, X.shape), X.copy())
        actual = run(layer, np.where(mask[..., None], X, np.float32("nan")))
        for a, e in zip(actual, expected):
            self.assertAllClose(a, e, atol=1e-4, rtol=1e-4)
        self.assertEqual(layer.last_runtime, "fused")
        self.assertBetween(sum(self.slots()), mask.sum(), mask.size / 2)

    def test_inference_holds_one_stage_at_a_time(self):
        self.enterContext(
            mock.patch.object(chunks, "slots_per_chunk", lambda _: 96)
        )
        layer, mask = layers.LSTM(3), ~MASKS["holes"]
        # Another recurrent layer's output is time-major like this.
        x = ops.array(X).transpose(0, 1).contiguous().transpose(0, 1)
        expected = twin_on_loop(layer, X.shape)(x, mask=mask)
        with torch.no_grad():
            self.assertAllClose(layer(x, mask=mask), expected, atol=1e-5)
        self.assertBetween(max(self.slots()), 1, 128)

    @parameterized.product(name=("LSTM", "GRU"), return_state=(False, True))
    def test_a_nan_stays_in_its_row(self, name, return_state):
        layer = getattr(layers, name)(32, return_state=return_state)
        longest = LENGTHS.argmax()

        def other_rows(value):
            x = ops.array(X.copy())
            x[longest, 0] = value
            y = tree.flatten(layer(x.requires_grad_(), mask=RIGHT))[0]
            (gradient,) = torch.autograd.grad(y.sum(), x)
            return [t[np.arange(len(X)) != longest] for t in (y, gradient)]

        for dirty, clean in zip(other_rows(np.nan), other_rows(1.0)):
            self.assertTrue(torch.equal(dirty, clean))
        self.assertEqual(self.op.called, name == "LSTM" and not return_state)
