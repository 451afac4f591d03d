import contextlib
import io
import json
import re
from unittest import mock

import numpy as np
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.api_export import get_symbol_from_name
from keras.src.backend import config
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils import io_utils
from keras.src.utils.cudnn_report.explain import explain_cudnn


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
        self.simple = layers.SimpleRNN(2, name="simple")

    def call(self, x):
        raise AssertionError("The report must not run the model")


class Lazy(models.Model):
    def build(self, input_shape):
        self.lstm = layers.LSTM(2)

    def call(self, x):
        return self.lstm(x)


def text_of(*args, **kwargs):
    return " ".join(str(explain_cudnn(*args, **kwargs)).split())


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
            [e.path for e in report.other_layers], ["tangle/simple"]
        )
        self.assertEqual(
            [entry.would_use_with_gpu for entry in report.layers],
            [config.backend() != "numpy", False, False, False],
        )
        self.assertEmpty(model.weights)

    def test_layers_with_the_same_name_keep_their_own_verdicts(self):
        model = models.Model(name="m")
        model.parts = [
            layers.Bidirectional(layers.LSTM(2, activation, name="l"), name=n)
            for activation, n in (("relu", "b"), ("tanh", "b"), ("elu", "b#2"))
        ]
        text = text_of(model, backend="torch")
        self.assertIn(" b (Bidirectional LSTM) │ no ", text)
        self.assertIn(" b#2 (Bidirectional LSTM) │ yes* ", text)
        self.assertIn(" b: - activation='relu'", text)
        self.assertIn(" b#2#2: - activation='elu'", text)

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
        self.assertLessEqual(max(map(len, str(report).splitlines()[:-1])), 80)
        text = " ".join(str(report).split())
        self.assertIn("cells (RNN)", text)
        self.assertIn("simple (SimpleRNN)", text)
        self.assertIn("use_cudnn=False turns cuDNN off", text)
        self.assertEqual(text.count("Use activation='tanh'."), 1)
        for blocker in report.machine_blockers:
            self.assertEqual(text.count(blocker.message), 1)

    def test_summary_prints_or_logs(self):
        report = explain_cudnn(Tangle())
        self.addCleanup(io_utils.enable_interactive_logging)
        io_utils.enable_interactive_logging()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            report.summary()
        self.assertIn("both (Bidirectional", output.getvalue())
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

    def strict_codes(self, layer, backend):
        report = explain_cudnn(layer, backend=backend)
        report.raise_if_incompatible()
        with self.assertRaises(NotImplementedError) as caught:
            report.raise_if_incompatible(strict=True)
        return [blocker.code for blocker in caught.exception.blockers]

    def test_strict_fails_what_the_plain_gate_passes(self):
        for layer, code in (
            (layers.GRU(2), "no_kernel"),
            (layers.LSTM(2, dtype="mixed_float16"), "dtype"),
            (layers.LSTM(2, use_cudnn=False), "use_cudnn"),
            (layers.ConvLSTM1D(2, 1), "layer_type"),
        ):
            self.assertEqual(self.strict_codes(layer, "jax"), [code])
        self.assertLen(
            self.strict_codes(layers.RNN(layers.GRUCell(8)), "jax"), 1
        )

    def test_the_plain_gate_judges_a_cell_as_its_layer(self):
        class Own(layers.LSTMCell):
            def call(self, inputs, states):
                return states[0], states

        relu, old = layers.LSTMCell(2, "relu"), {"reset_after": False}
        for layer, code in (
            (layers.RNN(relu), "activation"),
            (layers.RNN([relu]), "activation"),
            (layers.RNN(layers.GRUCell(2), unroll=True), "unroll"),
            (layers.RNN([layers.GRUCell(2, **old)] * 2), "reset_after"),
        ):
            with self.assertRaises(NotImplementedError) as caught:
                explain_cudnn(layer).raise_if_incompatible()
            self.assertEqual(
                [b.code for b in caught.exception.blockers], [code]
            )
        for cell in (layers.GRUCell(2), [layers.LSTMCell(2)], Own(2, "relu")):
            explain_cudnn(layers.RNN(cell)).raise_if_incompatible()

    def test_advice_on_the_machine_names_no_version_of_cuda(self):
        for blocker in explain_cudnn(layers.LSTM(2)).machine_blockers:
            self.assertNotRegex(blocker.fix, r"\d")

    def test_strict_passes_without_a_gpu(self):
        explain_cudnn(layers.GRU(2), "torch").raise_if_incompatible(strict=True)
        report = explain_cudnn(layers.LSTM(2))
        if config.backend() in ("jax", "tensorflow", "torch"):
            report.raise_if_incompatible(strict=True)
        else:
            with self.assertRaisesRegex(ValueError, "no cuDNN kernel"):
                report.raise_if_incompatible(strict=True)

    def test_unbuilt_model_does_not_pass_as_empty(self):
        model = Lazy()
        self.assertIn("(Lazy): It is not built", text_of(model))
        self.assertNotIn("has no LSTM", text_of(model))
        with self.assertRaisesRegex(NotImplementedError, "not built"):
            explain_cudnn(model).raise_if_incompatible()
        outer = models.Sequential([layers.LSTM(2), model])
        with self.assertWarnsRegex(UserWarning, f"examined.*: {model.name}"):
            self.assertEqual(self.strict_codes(outer, "torch"), ["not_built"])
        model(np.ones((1, 2, 3)))
        report = explain_cudnn(model, "torch")
        self.assertLen(report.layers, 1)
        report.raise_if_incompatible(strict=True)

    def test_fixes_say_what_they_cost(self):
        layer = layers.GRU(2, "relu", reset_after=False, unroll=True)
        with self.assertRaises(NotImplementedError) as caught:
            explain_cudnn(layer).raise_if_incompatible()
        for text in (text_of(layer), str(caught.exception)):
            self.assertIn("'tanh'. Cost: the model needs retraining.", text)
            self.assertIn("unroll=False. Cost: nothing.", text)
            self.assertRegex(text, "reset_after=True. Cost: .*no longer load")

    def test_text_for_another_backend(self):
        text = text_of(layers.LSTM(2, recurrent_dropout=0.2), "torch")
        self.assertIn("(torch backend, NVIDIA GPU)", text)
        self.assertRegex(text, "training: no.*inference: yes")
        self.assertIn("In training, recurrent_dropout=0.2", text)
        self.assertNotIn("This machine", text)
        self.assertIn("cuDNN runs LSTM(2). Cost", text_of(layers.GRU(2), "jax"))

    def test_the_advice_on_recurrent_dropout_works_the_first_time(self):
        layer = layers.LSTM(2, dropout=0.1, recurrent_dropout=0.2)
        arguments = {"implementation": 1, **layer.get_config()}
        for blocker in explain_cudnn(layer, "torch").layers[0].blockers:
            name, value = re.match(r"Use (\w+)=(\d)", blocker.fix).groups()
            arguments[name] = int(value)
        layer = layers.LSTM.from_config(arguments)
        self.assertTrue(explain_cudnn(layer, "torch").layers[0].uses_cudnn)
        self.assertEqual(layer(np.ones((1, 2, 3)), training=True).shape, (1, 2))

    def test_the_error_class_is_public(self):
        error = get_symbol_from_name("keras.utils.CudnnUnavailableError")
        with self.assertRaises(error):
            explain_cudnn(layers.LSTM(2, "relu")).raise_if_incompatible()

    def test_unknown_backend(self):
        with self.assertRaisesRegex(ValueError, "'torch'.*backend='pytorch'"):
            explain_cudnn(layers.LSTM(2), backend="pytorch")

    def test_terminal_codes_are_spelled_out(self):
        report = explain_cudnn(layers.LSTM(2, "relu", name="é\x1b[2J\n"))
        with self.assertRaises(NotImplementedError) as caught:
            report.raise_if_incompatible()
        for text in (str(report), str(caught.exception)):
            self.assertIn(r"é\x1b[2J\n", text)
            self.assertNotIn("\x1b", text)

    def test_no_recurrent_layer(self):
        report = explain_cudnn(layers.Dense(1, name="head"))
        self.assertEqual(str(report), '"head" has no LSTM or GRU layer.')

    @parameterized.product(value=("model.keras", None, layers.LSTM, []))
    def test_not_a_layer(self, value):
        with self.assertRaisesRegex(ValueError, "model or layer instance"):
            explain_cudnn(value)

    def test_here_follows_the_machine(self):
        (entry,) = explain_cudnn(layers.LSTM(2)).layers
        self.assertIs(entry.uses_cudnn, backend.rnn.is_cudnn_available())


class SecondKernel(Implementation):
    name, description, runtime = "second", "the second kernel", "fused"

    def accepts(self, spec):
        return True


class SimulatedSecondKernelTest(GPUTestCase):
    @parameterized.parameters(True, False)
    def test_it_is_neither_called_cudnn_nor_slow(self, is_above):
        table = backend.rnn.table
        entries = list(table.implementations)
        place = [entry.name for entry in entries].index("cudnn")
        entries.insert(place if is_above else place + 1, SecondKernel())
        self.enterContext(mock.patch.object(table, "implementations", entries))

        report = explain_cudnn(layers.LSTM(2, "relu"))
        (entry,) = report.layers
        self.assertEqual([b.code for b in entry.blockers], ["activation"])
        self.assertEqual(entry.training.runs_on, "the second kernel")
        self.assertFalse(entry.uses_cudnn)
        self.assertNotIn("retrain", str(report))
        self.assertEndsWith(str(report), "Next: nothing to do.")
        (entry,) = explain_cudnn(layers.LSTM(2)).layers
        self.assertIs(entry.uses_cudnn, not is_above)
        self.assertIs(entry.would_use_with_gpu, not is_above)
        (entry,) = explain_cudnn(layers.LSTM(2, use_cudnn=True)).layers
        self.assertTrue(entry.uses_cudnn)
