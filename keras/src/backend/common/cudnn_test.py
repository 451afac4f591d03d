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
        # Of these fixes, only `unroll=False` leaves the model as it is.
        cost = cudnn.COSTS.get(argument, "nothing")
        self.assertEqual(cost == "nothing", argument == "unroll")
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
        (blocker,) = cudnn.config_blockers(tanh, "sigmoid", False)
        self.assertIn(f"activation='{__name__}.tanh'", blocker.message)

    def test_lstm_has_no_reset_gate(self):
        arguments = {**DEFAULTS, "cell_type": "lstm", "reset_after": False}
        self.assertEmpty(cudnn.config_blockers(**arguments))


class ErrorTest(testing.TestCase):
    blockers = [
        cudnn.Blocker("input", "mask", "Third.", "Fix c."),
        cudnn.Blocker("config", "activation", "First.", "Fix a."),
        cudnn.Blocker("environment", "no_gpu", "Second.", "Fix b."),
    ]

    def error(self):
        return cudnn.required_error("Layer 'x'", self.blockers * 2)

    def test_message_gives_each_reason_once(self):
        lines = str(self.error()).splitlines()
        self.assertStartsWith(lines[0], "Layer 'x' has use_cudnn=True, but")
        self.assertCountEqual(
            [line for line in lines if line.startswith("  - ")],
            [f"  - {cudnn.advice(blocker)}" for blocker in self.blockers],
        )
        self.assertIn("use_cudnn='auto'", lines[-1])

    def test_a_required_kernels_failure_is_the_cause(self):
        failure = RuntimeError("bad driver")
        with self.assertRaisesRegex(NotImplementedError, "bad driver") as e:
            cudnn.require_success("Layer 'a'", failure)
        self.assertIs(e.exception.__cause__, failure)

    def test_reasons_are_grouped_by_kind(self):
        pattern = (
            "configuration:\n.*First.*\nEnvironment:\n.*Second.*\n.*input:"
        )
        self.assertRegex(str(self.error()), pattern)

    def test_advice_states_a_cost_only_if_the_model_changes(self):
        mask, activation, no_gpu = map(cudnn.advice, self.blockers)
        self.assertEqual(mask, "Third. Fix c.")
        self.assertEqual(no_gpu, "Second. Fix b.")
        expected = "First. Fix a. Cost: the model needs retraining."
        self.assertEqual(activation, expected)

    def test_another_vendors_kernel_is_not_called_slower(self):
        blockers = [cudnn.foreign_gpu_blocker("JAX", is_rocm=True)]
        message = str(cudnn.required_error("Layer 'x'", blockers))
        self.assertIn("use_cudnn='auto' accepts other GPU kernels", message)
        self.assertNotIn("slower", message)

    def test_pickle(self):
        copy = pickle.loads(pickle.dumps(self.error()))
        self.assertIsInstance(copy, NotImplementedError)
        self.assertIsInstance(copy, ValueError)
        self.assertEqual(str(copy), str(self.error()))
        self.assertEqual(copy.blockers, self.blockers)
