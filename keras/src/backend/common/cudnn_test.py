import pickle

from absl.testing import parameterized

from keras.src import activations
from keras.src import backend
from keras.src import ops
from keras.src import testing
from keras.src.backend.common import cudnn

DEFAULTS = {
    "activation": activations.tanh,
    "recurrent_activation": activations.sigmoid,
    "unroll": False,
    "use_bias": True,
}


class ConfigRulesTest(testing.TestCase):
    @parameterized.parameters(
        ("activation", activations.relu, "'relu'"),
        ("activation", None, "None"),
        ("recurrent_activation", activations.tanh, "'tanh'"),
        ("recurrent_dropout", 0.25, "0.25"),
        ("unroll", True, "True"),
        ("reset_after", False, "False"),
    )
    def test_argument_blocks(self, argument, value, shown):
        arguments = {**DEFAULTS, argument: value}
        (blocker,) = cudnn.config_blockers(**arguments)
        self.assertEqual((blocker.kind, blocker.code), ("config", argument))
        self.assertStartsWith(blocker.message, f"{argument}={shown}:")
        self.assertStartsWith(blocker.fix, f"Use {argument}=")
        compatible = backend.rnn.is_config_cudnn_compatible(**arguments)
        self.assertIs(compatible, False)

    @parameterized.parameters(
        (activations.tanh, activations.sigmoid),
        (ops.tanh, ops.sigmoid),
        ("tanh", "sigmoid"),
    )
    def test_compatible(self, tanh, sigmoid):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(tanh, sigmoid, False, True), True)

    def test_a_namesake_is_not_tanh(self):
        def tanh(x):
            return x

        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(tanh, "sigmoid", False, True), False)

    def test_lstm_has_no_reset_gate(self):
        arguments = {**DEFAULTS, "cell_type": "lstm", "reset_after": False}
        self.assertEmpty(cudnn.config_blockers(**arguments))


class ErrorTest(testing.TestCase):
    blockers = [
        cudnn.Blocker("input", "mask", "Third.", "Fix c."),
        cudnn.Blocker("config", "unroll", "First.", "Fix a."),
        cudnn.Blocker("environment", "no_gpu", "Second.", "Fix b."),
    ]

    def error(self):
        with self.assertRaises(NotImplementedError) as caught:
            cudnn.require("Layer 'x'", self.blockers * 2)
        return caught.exception

    def test_message_is_grouped_by_kind(self):
        self.assertEqual(
            str(self.error()),
            "Layer 'x' has use_cudnn=True, but cuDNN cannot be used, "
            "for 3 reasons.\n"
            "Layer configuration:\n  - First. Fix a. Cost: nothing.\n"
            "Environment:\n  - Second. Fix b.\n"
            "This call's input:\n  - Third. Fix c.\n"
            "Pass use_cudnn='auto' to fall back to a slower implementation.",
        )

    def test_pickle(self):
        copy = pickle.loads(pickle.dumps(self.error()))
        self.assertIsInstance(copy, ValueError)
        self.assertEqual(str(copy), str(self.error()))
        self.assertEqual(copy.blockers, self.blockers)
