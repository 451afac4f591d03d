import ast
import re
import types
from unittest import mock

import numpy as np
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.testing.rnn_decision import decide
from keras.src.utils import traceback_utils

X = np.ones((2, 3, 4), "float32")


def use_failing_kernel(test, failure):
    kernel = Implementation()
    kernel.runtime, kernel.errors = "cudnn", (type(failure),)
    kernel.run = mock.Mock(side_effect=failure)
    test.enterContext(
        mock.patch.object(get_table(), "implementations", [kernel])
    )
    available = mock.patch.object(backend.rnn, "is_cudnn_available")
    test.enterContext(available)
    test.enterContext(
        mock.patch.object(get_table(), "input_blockers", lambda _: [])
    )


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
        arguments = {"dropout": 0.1, "recurrent_dropout": 0.2, "unroll": True}
        layer = layers.LSTM(2, use_cudnn=True, **arguments)
        for blocker in self.error_of(layer, X, training=True).blockers:
            if advice := re.fullmatch(r"Use (\w+)=(\w+)\.", blocker.fix):
                arguments[advice[1]] = ast.literal_eval(advice[2])
        spec, _ = decide(layers.LSTM(2, **arguments), training=True)
        self.assertFalse(spec.is_blocked_by("config"))

    def test_sequential_does_not_swallow_an_error_from_build(self):
        class EagerBuild(layers.Layer):
            def build(self, input_shape):
                layers.LSTM(2, "relu", use_cudnn=True)(ops.convert_to_tensor(X))

        self.error_of(models.Sequential, [layers.Input((3, 4)), EagerBuild()])

    def test_cause_survives_traceback_filtering(self):
        failure = RuntimeError("bad driver")
        use_failing_kernel(self, failure)
        model = models.Sequential([layers.LSTM(2, use_cudnn=True)])
        error = self.error_of(model, X)
        self.assertIs(error.__cause__, failure)
        self.assertEqual([b.code for b in error.blockers], ["kernel_failed"])

    def test_auto_warns_of_a_failure_and_loops(self):
        layer, loop = layers.LSTM(2), layers.LSTM(2, use_cudnn=False)
        use_failing_kernel(self, RuntimeError("bad driver"))
        with self.assertWarnsRegex(UserWarning, "bad driver"):
            output = layer(X)
        loop.build(X.shape)
        loop.set_weights(layer.get_weights())
        self.assertAllClose(output, loop(X), atol=1e-5)

    @parameterized.parameters(
        ("recurrent_dropout", {"recurrent_dropout": 0.5}),
        ("implementation", {"dropout": 0.5, "implementation": 1}),
    )
    def test_dropout_blocks_only_training(self, code, arguments):
        layer = layers.GRU(2, **arguments)
        for training in (False, True):
            blockers = decide(layer, training=training)[0].blockers
            codes = [b.code for b in blockers if b.kind == "config"]
            self.assertEqual(codes, [code] * training)

    def test_a_plug_in_states_its_limits_with_the_two_functions(self):
        ones = ops.ones((2, 2))
        plug_in = types.SimpleNamespace(
            lstm=mock.Mock(return_value=(ones, ones[:, None], [ones, ones])),
            is_cudnn_available=lambda cell_type, dtype: cell_type == "lstm",
            is_config_cudnn_compatible=lambda dropout, **_: not dropout,
        )
        lstm, gru = (
            layers.LSTM(2, use_cudnn=True),
            layers.GRU(2, use_cudnn=True),
        )
        dropping = layers.LSTM(2, dropout=0.5, use_cudnn=True)
        with mock.patch.object(backend, "rnn", plug_in):
            self.assertAllClose(lstm(X), ones)
            for layer, kind in ((gru, "environment"), (dropping, "config")):
                (blocker,) = self.error_of(layer, X).blockers
                self.assertEqual(blocker.kind, kind)
        plug_in.lstm.assert_called_once()

    def test_other_layers_have_no_use_cudnn(self):
        self.assertFalse(hasattr(layers.SimpleRNN(2), "use_cudnn"))
