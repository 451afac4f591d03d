from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)
from keras.src.layers.rnn.glue import plain_cells
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.rnn_decision import decide

X = np.random.default_rng(0).normal(size=(4, 9, 2)).astype("float32")
MASK = np.array([[1] * 9, [1] + [0] * 8, [0, 0, 1] * 3, [0] * 9], bool)
LAYERS = {
    "lstm": lambda **k: layers.RNN(layers.LSTMCell(3), **k),
    "gru": lambda **k: layers.RNN(layers.GRUCell(3), **k),
    "stack": lambda **k: layers.RNN(
        [layers.LSTMCell(5), layers.LSTMCell(3)], **k
    ),
    "mixed": lambda **k: layers.RNN(
        [layers.GRUCell(5), layers.LSTMCell(3)], **k
    ),
    "simple": lambda **k: layers.SimpleRNN(3, **k),
}


class SimulatedPlainCellsTest(GPUTestCase):
    @parameterized.parameters("relu", (ops.relu,))
    def test_either_relu_reaches_the_kernel(self, relu):
        self.skip_without_kernel("GRU")
        layer = layers.SimpleRNN(3, relu)
        actual = layer(X)
        self.assertEqual(self.kernel.forward, 1)
        layer.use_cudnn = False
        self.assertAllSame(actual, layer(X))

    @parameterized.product(name=list(LAYERS), everything=(False, True))
    def test_reaches_the_kernel(self, name, everything):
        if name not in ("lstm", "stack"):
            self.skip_without_kernel("GRU")
        flags = ("go_backwards", "return_sequences", "return_state")
        layer = LAYERS[name](**dict.fromkeys(flags, everything))
        self.assertKernelMatchesLoop(
            layer, X, mask=MASK if everything else None, training=everything
        )
        self.assertEqual(self.kernel.forward, 1 + (name in ("stack", "mixed")))
        self.assertEqual(layer.last_runtime, "cudnn")

    def test_relu(self):
        self.skip_without_kernel("GRU")
        self.assertKernelMatchesLoop(layers.SimpleRNN(3, "relu"), X)

    def test_a_stack_reports_its_slowest_cell(self):
        layer = layers.RNN([layers.LSTMCell(5, "softsign"), layers.LSTMCell(3)])
        expected = twin_on_loop(layer, X.shape)(X)
        self.assertAllSame(layer(X), expected)
        self.assertEqual(layer.last_runtime, "loop")
        # Beside a GPU, TensorFlow's only loop is generic, for the whole stack.
        self.assertEqual(self.kernel.forward, config.backend() != "tensorflow")

    def test_the_policy_is_for_lstm_and_gru_only(self):
        layer = layers.RNN(layers.LSTMCell(3, "relu"))
        with cudnn_fallback_scope("error"):
            layer(X)
        spec, _ = decide(layer)
        self.assertEqual([b.code for b in spec.blockers], ["activation"])
        self.assertEqual((layer.last_runtime, self.kernel.forward), ("loop", 0))

    def test_a_cell_with_its_own_step_is_called(self):
        class Negated(layers.LSTMCell):
            def call(self, inputs, states, training=False):
                output, states = super().call(inputs, states)
                return -output, states

        layer, plain = (
            layers.RNN([layers.LSTMCell(5), Negated(3)]),
            LAYERS["stack"](),
        )
        output = layer(X)
        self.assertEqual(self.kernel.forward, 0)
        plain.build(X.shape)
        plain.set_weights(layer.get_weights())
        self.assertAllSame(output, -plain(X))


@pytest.mark.gpu
class RealPlainCellsTest(SimulatedPlainCellsTest):
    simulated = False


class PlainCellsTest(testing.TestCase):
    def assertMatchesLoop(self, layer, **kwargs):
        expected = twin_on_loop(layer, X.shape)(X, **kwargs)
        actual = layer(X, **kwargs)
        tree.assert_same_structure(actual, expected)
        for a, e in zip(tree.flatten(actual), tree.flatten(expected)):
            self.assertAllClose(a, e, atol=1e-5)

    def test_a_stateful_stack_can_be_reset(self):
        layer = LAYERS["stack"](stateful=True)
        first = layer(X)
        self.assertNotAllClose(layer(X), first)
        layer.reset_states()
        self.assertAllClose(layer(X), first)

    @parameterized.parameters(*LAYERS)
    def test_states_and_masks(self, name):
        layer = LAYERS[name](return_sequences=True, return_state=True)
        states = tree.map_structure(ops.ones_like, layer.get_initial_state(4))
        self.assertMatchesLoop(layer, mask=MASK, initial_state=states)

    @parameterized.parameters(*LAYERS)
    def test_no_rows(self, name):
        self.assertEqual(tuple(LAYERS[name]()(X[:0]).shape), (0, 3))

    @parameterized.parameters(*LAYERS)
    @pytest.mark.skipif(config.backend() == "numpy", reason="Has no fast path")
    def test_an_eager_call_skips_the_generic_loop(self, name):
        spy = mock.Mock(wraps=plain_cells._run_in_turn)
        with mock.patch.object(plain_cells, "_run_in_turn", spy):
            self.assertMatchesLoop(LAYERS[name](), mask=MASK)
        spy.assert_called_once()

    @parameterized.parameters(0.5, 1.0)
    def test_dropout(self, rate):
        rates = {"dropout": rate, "recurrent_dropout": rate, "seed": 1}
        cells = [layers.GRUCell(5, **rates), layers.SimpleRNNCell(3, **rates)]
        for layer in (layers.SimpleRNN(3, **rates), layers.RNN(cells)):
            self.assertMatchesLoop(layer, mask=MASK, training=True)

    @parameterized.product(
        go_backwards=(False, True), zero_output_for_mask=(False, True)
    )
    @pytest.mark.skipif(config.backend() != "torch", reason="Needs eager steps")
    def test_a_long_stack_runs_in_pieces(self, **arguments):
        self.enterContext(mock.patch.object(plain_cells, "_PIECE_ELEMENTS", 80))
        spy = mock.Mock(wraps=plain_cells._run_in_turn)
        with mock.patch.object(plain_cells, "_run_in_turn", spy):
            self.assertMatchesLoop(LAYERS["stack"](**arguments), mask=MASK)
        lengths = [call.args[3].shape[1] for call in spy.call_args_list]
        self.assertCountEqual(lengths, [4, 4, 1])
