from unittest import mock

import numpy as np
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import Table
from keras.src.layers.rnn.glue import dispatch
from keras.src.utils import traceback_utils

X = np.ones((2, 3, 4), "float32")


def failing_kernel(failure):
    kernel = Implementation()
    kernel.name, kernel.errors = "cudnn", (type(failure),)
    kernel.run = mock.Mock(side_effect=failure)
    table = Table()
    table.implementations = [kernel]
    return mock.patch.object(dispatch, "get_table", return_value=table)


class DispatchTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        # As users have it. The filter rebuilds most exceptions.
        traceback_utils.enable_traceback_filtering()

    def error_of(self, function, *args, **kwargs):
        with self.assertRaises(cudnn.CudnnUnavailableError) as caught:
            function(*args, **kwargs)
        return caught.exception

    def test_empty_input(self):
        error = self.error_of(layers.LSTM(2, use_cudnn=True), X[:0])
        self.assertIn("empty_input", [b.code for b in error.blockers])

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_missing_gpu_is_not_blamed_on_the_layer(self, name, wrap):
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a machine without cuDNN")
        layer = getattr(layers, name)(2, use_cudnn=True)
        error = self.error_of(layers.Bidirectional(layer) if wrap else layer, X)
        self.assertEqual({b.kind for b in error.blockers}, {"environment"})

    def test_no_steps(self):
        error = self.error_of(layers.LSTM(2, use_cudnn=True), X[:, :0])
        self.assertIn("its shape is (2, 0, 4)", str(error))

    @parameterized.parameters(False, True)
    def test_states_that_only_a_loop_can_broadcast(self, wrap):
        layer = layers.LSTM(2, use_cudnn=True)
        layer = layers.Bidirectional(layer) if wrap else layer
        states = [np.ones((1, 2), "float32")] * (4 if wrap else 2)
        error = self.error_of(layer, X, initial_state=states)
        self.assertIn("shape", [blocker.code for blocker in error.blockers])

    def test_following_the_advice_once_is_enough(self):
        def codes():
            error = self.error_of(layer, X, training=True)
            return [b.code for b in error.blockers if b.kind == "config"]

        rates = {"dropout": 0.1, "recurrent_dropout": 0.2}
        layer = layers.LSTM(2, unroll=True, use_cudnn=True, **rates)
        expected = ["recurrent_dropout", "implementation", "unroll"]
        self.assertEqual(codes(), expected)
        layer.cell.recurrent_dropout, layer.cell.implementation = 0, 2
        self.assertEqual(codes(), ["unroll"])

    def test_sequential_does_not_swallow_an_error_from_build(self):
        class EagerBuild(layers.Layer):
            def build(self, input_shape):
                layers.LSTM(2, "relu", use_cudnn=True)(ops.convert_to_tensor(X))

        self.error_of(models.Sequential, [layers.Input((3, 4)), EagerBuild()])

    def test_cause_survives_traceback_filtering(self):
        failure = RuntimeError("bad driver")
        with failing_kernel(failure):
            model = models.Sequential([layers.LSTM(2, use_cudnn=True)])
            error = self.error_of(model, X)
        self.assertIs(error.__cause__, failure)
        self.assertEqual([b.code for b in error.blockers], ["kernel_failed"])

    def test_auto_warns_of_a_failure_and_loops(self):
        layer, loop = layers.LSTM(2), layers.LSTM(2, use_cudnn=False)
        with failing_kernel(RuntimeError("bad driver")):
            with self.assertWarnsRegex(UserWarning, "bad driver"):
                output = layer(X)
        loop.build(X.shape)
        loop.set_weights(layer.get_weights())
        self.assertAllClose(output, loop(X), atol=1e-5)

    def test_one_decision_for_each_call(self):
        layer = layers.LSTM(2)
        layer.build(X.shape)
        with mock.patch.object(
            dispatch, "decide", wraps=dispatch.decide
        ) as spy:
            layer(X, mask=np.ones((2, 3), bool))
        spy.assert_called_once()

    @parameterized.parameters(
        ("recurrent_dropout", {"recurrent_dropout": 0.5}),
        ("implementation", {"dropout": 0.5, "implementation": 1}),
    )
    def test_dropout_blocks_only_training(self, code, arguments):
        layer = layers.GRU(2, **arguments)
        for training in (False, True):
            blockers = dispatch.decide(layer, training=training).blockers
            codes = [b.code for b in blockers if b.kind == "config"]
            self.assertEqual(codes, [code] * training)

    def test_other_layers_have_no_use_cudnn(self):
        self.assertFalse(hasattr(layers.SimpleRNN(2), "use_cudnn"))
