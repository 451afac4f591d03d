import json
import os

import numpy as np
import pytest

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.saving import saving_api
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils.cudnn_report.converter import convert_to_cudnn
from keras.src.utils.cudnn_report.explain import explain_cudnn

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
PADDED = X * np.array([[1, 1, 0], [0, 1, 1]], "float32")[..., None]


def chain(*layers):
    return models.Sequential([L.Input(batch_shape=X.shape), *layers], name="m")


def two_cells(**kwargs):
    return L.RNN([L.LSTMCell(2), L.GRUCell(2)], name="a", **kwargs)


class Subclassed(models.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lstm = L.LSTM(2, unroll=True, name="in")

    def call(self, x):
        return self.lstm(x)


class Unsaveable(Subclassed):
    def __init__(self, anything, **kwargs):
        super().__init__(**kwargs)


class OwnCell(L.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(2 * inputs, states, training)


def words(result):
    return " ".join(str(result).split())


def left(result):
    return [(entry.path, entry.code) for entry in result.remaining]


def last_line(source):
    return str(explain_cudnn(source, "torch")).splitlines()[-1]


class ConvertToCudnnTest(testing.TestCase):
    def test_default_keeps_predictions_and_lists_the_rest(self):
        model = chain(L.LSTM(2, "relu", recurrent_dropout=0.2, name="a"))
        text, weights = model.to_json(), model.get_weights()
        result = convert_to_cudnn(model, sample=X)
        self.assertEqual(
            result.changes, [("m/a", "recurrent_dropout", 0.2, 0.0, True)]
        )
        self.assertEqual(left(result), [("m/a", "activation")])
        self.assertLess(result.drift, 1e-5)
        self.assertIn("further training is regularized less", words(result))
        self.assertIn("retrain=True", result.remaining[0].fix)
        self.assertIn("<td", result._repr_html_())
        data = json.loads(json.dumps(result.to_dict()))
        self.assertEqual(data["remaining"][0]["code"], "activation")

        result.model.set_weights([0 * weight for weight in weights])
        self.assertEqual(model.to_json(), text)
        self.assertAllClose(model.get_weights()[0], weights[0])
        self.assertIsNone(convert_to_cudnn(model).drift)

    def test_drift_is_the_largest_change_in_any_output(self):
        x = L.Input((3, 2))
        model = models.Model(x, {"a": x * 9, "b": L.GRU(2, "relu")(x)})
        result = convert_to_cudnn(model, retrain=True, sample=X)
        gap = ops.max(ops.abs(model(X)["b"] - result.model(X)["b"]))
        self.assertGreater(result.drift, 1e-3)
        self.assertAllClose(result.drift, gap)
        self.assertEqual(result.remaining, [])
        self.assertRegex(str(result).splitlines()[-1], "^Next: fine-tune")

    def test_a_sample_advances_no_state(self):
        model = chain(L.GRU(2, stateful=True, unroll=True))
        model(X)
        state = np.array(model.layers[0].states[0].numpy())
        result = convert_to_cudnn(model, sample=X)
        self.assertLess(result.drift, 1e-5)
        for each in (model, result.model):
            self.assertAllClose(each.layers[0].states[0], state)

    def test_use_cudnn_false_stays(self):
        model = chain(L.GRU(2, "relu", unroll=True, use_cudnn=False, name="a"))
        result = convert_to_cudnn(model, retrain=True)
        self.assertEqual(result.changes, [])
        self.assertEqual(
            result.model.layers[0].get_config(), model.layers[0].get_config()
        )
        self.assertIn("m/a has use_cudnn=False", result.notes[0])

    def test_subclassed_model_is_copied_and_listed(self):
        model = Subclassed(name="m")
        model(X)
        result = convert_to_cudnn(model, sample=X)
        self.assertIsNot(result.model.lstm, model.lstm)
        self.assertEqual((result.drift, result.changes), (0, []))
        self.assertEqual(left(result), [("m/in", "unroll")])
        self.assertRegex(result.remaining[0].fix, "unroll=False.*by hand")

    def test_what_cannot_be_copied_is_said(self):
        own = Unsaveable(object(), name="own")
        model = chain(L.GRU(2, unroll=True, return_sequences=True), own)
        result = convert_to_cudnn(model, sample=X)
        self.assertLen(result.changes, 1)
        self.assertLess(result.drift, 1e-5)
        self.assertEqual(left(result), [("m/own/in", "unroll")])
        self.assertRegex(result.notes[0], "m/own cannot be copied.*either")

    def test_custom_cell_is_kept_and_listed(self):
        model = chain(L.Bidirectional(L.GRU(2, return_sequences=True)))
        model = chain(model, L.RNN(OwnCell(2), name="a"))
        result = convert_to_cudnn(model, retrain=True, sample=X)
        self.assertLess(result.drift, 1e-5)
        self.assertEqual(
            (result.changes, left(result)), ([], [("m/a", "cell")])
        )

    def test_result_saves_and_loads(self):
        model = chain(two_cells(return_sequences=True), L.GRU(2, unroll=True))
        path = os.path.join(self.get_temp_dir(), "m.keras")
        convert_to_cudnn(model).model.save(path)
        self.assertAllClose(saving_api.load_model(path)(X), model(X), atol=1e-5)

    def test_mask_propagation_spreads_to_no_other_layer(self):
        class Two(L.Layer):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)
                self.first = L.GRU(2, return_sequences=True)
                self.second = L.GRU(2)

            def call(self, x):
                return self.second(self.first(x))

        model = chain(L.GRU(2, unroll=True, return_sequences=True), Two())
        mask_propagation.remember(model.layers[1].second)
        result = convert_to_cudnn(model).model
        self.assertIsNot(result.layers[1], model.layers[1])
        values = mask_propagation.values_in(result)
        self.assertEqual(values, [False, False, True])

    def test_mask_propagation_is_carried(self):
        self.addCleanup(mask_propagation.disable_rnn_mask_propagation)
        mask_propagation.enable_rnn_mask_propagation()
        first = L.RNN(L.GRUCell(2), return_sequences=True, go_backwards=True)
        model = chain(
            L.Masking(), first, L.Bidirectional(L.GRU(2, unroll=True))
        )
        mask_propagation.disable_rnn_mask_propagation()
        result = convert_to_cudnn(model, sample=PADDED)
        self.assertLess(result.drift, 1e-5)
        self.assertEqual(explain_cudnn(result.model).lost_masks, [])
        self.assertIn("may predict otherwise on padded rows", words(result))

    @pytest.mark.requires_trainable_backend
    def test_fine_tuning_leaves_the_original_alone(self):
        model = chain(L.GRU(2, reset_after=False))
        is_eager = config.backend() == "tensorflow"  # Its traces are slow.
        model.compile("adam", "mse", metrics=["mae"], run_eagerly=is_eager)
        model.fit(X, X[:, 0], verbose=0)
        weights = model.get_weights()
        result = convert_to_cudnn(model, retrain=True)
        self.assertIn("new optimizer", result.notes[0])
        self.assertIs(result.model.run_eagerly, is_eager)
        logs = result.model.fit(X, X[:, 0], verbose=0).history
        self.assertEqual(set(logs), {"loss", "mae"})
        self.assertNotAllClose(result.model.get_weights()[0], weights[0])
        self.assertAllClose(model.get_weights()[0], weights[0])

    def test_says_where_unpatched_keras_misses(self):
        steps = {"return_sequences": True}
        model = chain(
            L.Masking(name="mask"),
            L.LSTM(2, use_bias=False, name="b", **steps),
            L.GRU(2, name="c", **steps),
            two_cells(),
        )
        names = [s.split(":")[0] for s in convert_to_cudnn(model).stock_misses]
        self.assertEqual(names, ["b", "c", "a", "mask"])
        self.assertEqual(convert_to_cudnn(chain(L.LSTM(2))).stock_misses, [])

    def test_unbuilt_model(self):
        model = models.Sequential([L.LSTM(2, unroll=True), two_cells()])
        self.assertLen(convert_to_cudnn(model).changes, 2)
        with self.assertRaisesRegex(ValueError, "not built"):
            convert_to_cudnn(model, sample=X)
        self.assertEmpty(model.weights)

    def test_bad_arguments(self):
        with self.assertRaisesRegex(ValueError, "load_model.*'m.keras'"):
            convert_to_cudnn("m.keras")
        with self.assertRaisesRegex(ValueError, "sample="):
            convert_to_cudnn(L.LSTM(2), X)

    @pytest.mark.requires_trainable_backend
    def test_this_machines_jit_compile_is_not_saved(self):
        model = chain(L.LSTM(2, unroll=True))
        model.compile("sgd", "mse")
        new = convert_to_cudnn(model).model
        new.save(path := os.path.join(self.get_temp_dir(), "new.keras"))
        for source in (new, path):
            explain_cudnn(source, "torch").raise_if_incompatible(strict=True)
        self.assertEqual(
            saving_api.load_model(path).jit_compile, new.jit_compile
        )


class PointerTest(testing.TestCase):
    def test_from_the_report(self):
        call = "keras.utils.convert_to_cudnn(model"
        self.assertEndsWith(last_line(L.LSTM(2, unroll=True)), f"{call})")
        self.assertIn(f"{call}, retrain=True)", last_line(L.LSTM(2, "relu")))
        for model in (Subclassed(), L.LSTM(2, unroll=True, use_cudnn=False)):
            self.assertNotIn("convert", last_line(model))

    def test_from_the_report_on_a_file(self):
        path = os.path.join(self.get_temp_dir(), "my model.keras")
        chain(L.LSTM(2, unroll=True)).save(path)
        fixed = path.replace("model.keras", "model-cudnn.keras")
        self.assertEqual(
            last_line(path),
            f"Next: convert it: keras-cudnn '{path}' --fix '{fixed}'",
        )

    def test_from_the_error(self):
        with self.assertRaisesRegex(ValueError, r"convert_to_cudnn\(model\)"):
            L.LSTM(2, unroll=True, use_cudnn=True)(X)
        with self.assertRaises(ValueError) as caught:
            L.LSTM(2, use_cudnn=True)(X[:0])
        self.assertNotIn("convert_to_cudnn", str(caught.exception))


class SimulatedConversionTest(GPUTestCase):
    def test_the_new_model_trains_on_the_kernel(self):
        slow = L.LSTM(2, dropout=0.1, recurrent_dropout=0.2, unroll=True)
        model = chain(slow)
        new = convert_to_cudnn(model).model
        expected = ops.convert_to_numpy(model(X))
        self.assertEqual(self.kernel.forward, 0)
        self.assertAllSame(new(X), expected)
        ops.convert_to_numpy(new(X, training=True))
        self.assertEqual(self.kernel.forward, 2)
