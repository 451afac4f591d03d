import contextlib
import io
import json
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils import io_utils
from keras.src.utils.cudnn_report import explain_cudnn


class Tangle(models.Model):
    """Unbuilt and subclassed, with every way to hold a recurrent layer."""

    def __init__(self):
        super().__init__(name="tangle")
        shared = layers.LSTM(2, name="shared")
        self.parts = {
            "a": models.Sequential([shared], name="a"),
            "b": models.Sequential([shared], name="b"),
        }
        self.both = layers.Bidirectional(
            layers.GRU(2, "relu", name="gru"), name="both"
        )
        self.each = layers.TimeDistributed(
            layers.LSTM(2, "relu", use_cudnn=False, name="off"), name="each"
        )
        self.cells = layers.RNN([layers.GRUCell(2)], name="cells")
        self.simple = layers.SimpleRNN(2)

    def call(self, x):
        raise AssertionError("The report must not run the model")


class ExplainCudnnTest(testing.TestCase):
    def test_finds_each_layer_once_and_builds_nothing(self):
        model = Tangle()
        report = explain_cudnn(model)
        self.assertEqual(
            [entry.path.removeprefix("tangle/") for entry in report.layers],
            ["a/shared", "both/forward_gru", "both/backward_gru", "each/off"],
        )
        self.assertEqual([e.path for e in report.cell_layers], ["tangle/cells"])
        self.assertEqual(
            [entry.would_use_with_gpu for entry in report.layers],
            [config.backend() != "numpy", False, False, False],
        )
        self.assertEmpty(model.weights)

    def test_functional_model(self):
        x, lstm = layers.Input((3, 4)), layers.LSTM(2, "relu", name="lstm")
        inner = models.Model(x, lstm(x) + lstm(x), name="inner")
        outer = models.Sequential([layers.Input((3, 4)), inner], name="outer")
        outer(np.ones((1, 3, 4)))
        (entry,) = explain_cudnn(outer).layers
        self.assertEqual(entry.path, "outer/inner/lstm")
        self.assertEqual(entry.last_runtime, "loop")

    def test_text(self):
        report = explain_cudnn(Tangle())
        self.assertLessEqual(max(map(len, str(report).splitlines())), 80)
        text = " ".join(str(report).split())
        self.assertIn("RNN(GRUCell) never uses cuDNN", text)
        self.assertIn("use_cudnn=False turns cuDNN off", text)
        self.assertEqual(text.count("Use activation='tanh'."), 3)
        for blocker in report.machine_blockers:
            self.assertEqual(text.count(blocker.message), 1)

    @parameterized.parameters("[bold]x", "[red", ":smile:", "x" * 200)
    def test_names_are_plain_text(self, name):
        text = str(explain_cudnn(layers.LSTM(2, "relu", name=name)))
        self.assertIn(f"{name}:", "".join(text.split()))
        self.assertLessEqual(max(map(len, text.splitlines())), 80)

    def test_summary_prints_or_logs(self):
        report = explain_cudnn(Tangle())
        self.addCleanup(io_utils.enable_interactive_logging)
        io_utils.enable_interactive_logging()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            report.summary()
        self.assertIn("both/forward_gru (GRU)", output.getvalue())
        io_utils.disable_interactive_logging()
        with mock.patch("absl.logging.info") as log:
            report.summary()
        log.assert_called_once_with(str(report))

    def test_to_dict_is_json(self):
        data = explain_cudnn(Tangle()).to_dict()
        self.assertEqual(json.loads(json.dumps(data)), data)
        self.assertEqual(data["layers"][1]["blockers"][0]["code"], "activation")

    def test_raise_if_incompatible(self):
        with self.assertRaises(NotImplementedError) as caught:
            explain_cudnn(Tangle()).raise_if_incompatible()
        self.assertEqual(
            [b.message.split(":")[0] for b in caught.exception.blockers],
            ["tangle/both/forward_gru", "tangle/both/backward_gru"],
        )
        explain_cudnn(layers.GRU(2)).raise_if_incompatible()

    def test_no_recurrent_layer(self):
        report = explain_cudnn(layers.Dense(1, name="head"))
        self.assertEqual(str(report), '"head" has no LSTM or GRU layer.')

    @parameterized.product(value=("model.keras", None, layers.LSTM, []))
    def test_not_a_layer(self, value):
        with self.assertRaisesRegex(ValueError, "model or layer instance"):
            explain_cudnn(value)

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_bfloat16_is_not_guessed_without_a_gpu(self):
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a machine without cuDNN")
        (entry,) = explain_cudnn(layers.GRU(2, dtype="mixed_bfloat16")).layers
        self.assertTrue(entry.would_use_with_gpu)
        self.assertIn("cuDNN 9.13", entry.input_conditions[-1])

    def test_here_follows_the_machine(self):
        (entry,) = explain_cudnn(layers.LSTM(2)).layers
        self.assertIs(entry.uses_cudnn, backend.rnn.is_cudnn_available())


class SimulatedExplainCudnnTest(GPUTestCase):
    @parameterized.product(
        name=("LSTM", "GRU"),
        arguments=({}, {"unroll": True}, {"dtype": "mixed_float16"}),
    )
    def test_predicts_what_runs(self, name, arguments):
        layer = getattr(layers, name)(2, **arguments)
        report = explain_cudnn(layer)
        (entry,) = report.layers
        self.assertEqual(self.kernel.forward, 0)
        backend.ops.convert_to_numpy(layer(np.ones((2, 3, 4))))
        self.assertEqual(entry.uses_cudnn, self.kernel.forward == 1)
        self.assertEqual(entry.uses_cudnn, "Depends on the call" in str(report))


@pytest.mark.gpu
class RealExplainCudnnTest(SimulatedExplainCudnnTest):
    simulated = False
