from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.layers.rnn import dispatch
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent import pieces
    from keras.src.backend.torch.recurrent.loop import Loop

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 7, 2)).astype("float32")
MASK = np.array([[1] * 7, [1] + [0] * 6, [0, 0, 0, 1, 0, 0, 1], [0] * 7], bool)


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class LoopTest(testing.TestCase):
    def assertLoopMatches(self, layer, **kwargs):
        """Returns the number of steps in each run of the loop."""
        expected, select = (
            twin_on_loop(layer, X.shape)(X, **kwargs),
            dispatch.select,
        )
        loop = Loop()
        loop.run_whole = mock.Mock(wraps=loop.run_whole)
        with mock.patch.object(
            dispatch, "select", lambda s, _: select(s, [loop])
        ):
            actual = layer(X, **kwargs)
        for a, e in zip(
            tree.flatten(actual), tree.flatten(expected), strict=True
        ):
            self.assertAllClose(a, e, atol=1e-5)
        return [
            c.args[0].inputs.shape[1] for c in loop.run_whole.call_args_list
        ]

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
    def test_long_inference_runs_in_pieces(self, **arguments):
        self.enterContext(
            mock.patch.object(pieces, "piece_elements", lambda _: 36)
        )
        layer = layers.LSTM(3, return_state=True, **arguments)
        for mask in (None, MASK):
            with torch.no_grad():
                runs = self.assertLoopMatches(
                    layer, mask=mask, initial_state=[ops.ones((4, 3))] * 2
                )
            self.assertEqual(runs, [3, 3, 1])
