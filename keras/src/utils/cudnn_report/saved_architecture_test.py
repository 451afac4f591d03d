import json
import marshal
import pathlib
import tracemalloc
import warnings
import zipfile
from unittest import mock

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.api_export import REGISTERED_OBJS_TO_NAMES
from keras.src.ops.operation import Operation
from keras.src.saving import serialization_lib
from keras.src.utils.cudnn_report import saved_architecture
from keras.src.utils.cudnn_report.explain import explain_cudnn


def entry(class_name, name="x", **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(*layers):
    return entry("Sequential", "m", layers=list(layers))


def verdicts(source):
    return [
        (e.path, [b.code for b in e.blockers])
        for e in explain_cudnn(source, backend="torch").recurrent_layers
    ]


def every_kind_of_model():
    sequences = {"return_sequences": True}
    inner = models.Sequential(
        [L.GRU(2, reset_after=False, name="a", **sequences)], name="inner"
    )
    x = L.Input((3, 2))
    y = L.Bidirectional(L.LSTM(2, "relu", name="b", **sequences))(inner(x))
    y = L.LSTM(2, recurrent_dropout=0.1, dtype="mixed_float16", **sequences)(y)
    y = L.RNN([L.LSTMCell(2), L.LSTMCell(2)], **sequences)(y * 2)
    y = L.SimpleRNN(2, "sigmoid", **sequences)(y)
    y = L.Reshape((3, 2, 1))(y)
    y = L.ConvLSTM1D(1, 1, **sequences)(y)
    y = L.TimeDistributed(L.GRU(2, unroll=True, use_cudnn=False))(y)
    return models.Model(x, y, name="m")


class Holder(L.Layer):
    def __init__(self, layer, **kwargs):
        super().__init__(**kwargs)
        self.layer = layer

    def get_config(self):
        layer = serialization_lib.serialize_keras_object(self.layer)
        return {**super().get_config(), "layer": layer}


class FileTestCase(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.get_temp_dir())

    def write(self, content, name="m.keras"):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    def h5(self, config, version="2.15.0"):
        with h5py.File(self.folder / "m.hdf5", "w") as file:
            file.attrs["model_config"] = np.bytes_(json.dumps(config))
            file.attrs["keras_version"] = np.bytes_(version)
        return self.folder / "m.hdf5"

    def zip(self, members):
        path = self.folder / "m.keras"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path


class SavedArchitectureTest(FileTestCase):
    def test_each_format_gives_the_live_report(self):
        model = every_kind_of_model()
        paths = [self.folder / name for name in ("m.keras", "m.h5", "folder")]
        model.save(paths[0])
        model.save(paths[1])
        model.save(paths[2], zipped=False)
        text = model.to_json()
        paths.append(self.write(text.encode("utf-16"), "m.json"))
        paths.append(self.write(json.dumps(text).encode(), "twice.json"))
        for backend in (None, "jax"):
            expected = explain_cudnn(model, backend).to_dict()
            self.assertLen(expected["layers"], 5)
            for source in (*paths, str(paths[0]), text):
                self.assertEqual(
                    explain_cudnn(source, backend).to_dict(), expected
                )

    def test_layers_with_the_same_name_get_different_paths(self):
        plain = {"units": 2, "recurrent_activation": "sigmoid"}
        twins = [entry("LSTM", unroll=True, **plain), entry("LSTM", **plain)]
        text = json.dumps(entry("Custom", "m", held=twins))
        self.assertEqual(verdicts(text), [("m/x", ["unroll"]), ("m/x#2", [])])

    def test_arguments_alone_give_the_live_verdict(self):
        half = {"dtype": "mixed_float16"}
        for layer in (
            L.LSTM(2, dtype="float64"),
            L.RNN([L.LSTMCell(2), L.LSTMCell(2, "relu")]),
            L.GRU(2, dropout=0.1, recurrent_dropout=0.1),
            L.SimpleRNN(2, "relu", dropout=0.1, recurrent_dropout=0.1),
            L.RNN([L.LSTMCell(2)]),
            L.RNN(L.LSTMCell(2, dropout=1.0)),
            L.RNN(L.LSTMCell(2, **half)),
            L.RNN([L.LSTMCell(2, **half), L.LSTMCell(2, **half)], **half),
            L.RNN([L.GRUCell(2), L.StackedRNNCells([L.GRUCell(2)] * 2)]),
        ):
            text = json.dumps(serialization_lib.serialize_keras_object(layer))
            for backend in (None, "jax", "torch"):
                self.assertEqual(
                    explain_cudnn(text, backend).recurrent_layers,
                    explain_cudnn(layer, backend).recurrent_layers,
                )

    def test_the_list_of_layer_names_is_complete(self):
        classes = [c for c in REGISTERED_OBJS_TO_NAMES if isinstance(c, type)]
        names = {c.__name__ for c in classes if issubclass(c, L.Layer)}
        bases = {"Layer", "Wrapper", "Model", "Functional"}
        self.assertEqual(names - bases, set(saved_architecture.CURRENT))

    def test_the_list_of_ops_is_complete(self):
        classes = [Operation]
        for cls in classes:
            classes += cls.__subclasses__()
        names = {
            cls.__name__
            for cls in classes
            if cls.__module__.startswith("keras.src.")
            and not (
                cls.__module__.endswith("_test") or issubclass(cls, L.Layer)
            )
        }
        self.assertEqual(
            names - saved_architecture.OPS, {"Operation", "Function"}
        )

    def test_ops_are_examined_in_every_format(self):
        ids = L.Input((3,), dtype="int32")
        x = L.Activation("relu")(ops.relu(L.Embedding(4, 2)(ids)))
        y = L.LSTM(2)(ops.flip(x, 1), mask=ops.not_equal(ids, 0))
        for name in ("m.h5", "m.keras"):
            models.Model(ids, y[:, :1] * 2).save(self.folder / name)
            report = explain_cudnn(self.folder / name, "torch")
            self.assertEqual((report.not_examined, len(report.layers)), ([], 1))

    def test_keras_2_classes_are_examined(self):
        names = "AddLoss AddMetric InstanceProperty SlicingOpLambda TFOpLambda"
        own = [entry(name, trainable=True) for name in names.split()]
        # A layer of the user's may be named like an op.
        model = sequential(*own, entry("Mean", "mine", trainable=True))
        found = explain_cudnn(self.h5(model), "torch").not_examined
        self.assertEqual([part.path for part in found], ["m/mine"])

    def test_a_built_in_layer_hides_nothing(self):
        student = sequential(entry("LSTM", units=2, unroll=True))
        path = self.h5(entry("Distiller", "d", student=student))
        self.assertEqual(verdicts(path), [("d/m/x", ["unroll"])])
        report = explain_cudnn(self.h5(sequential(entry("TFSMLayer"))))
        with self.assertRaisesRegex(NotImplementedError, "outside Keras"):
            report.raise_if_incompatible()

    @parameterized.parameters(1, saved_architecture.MAX_NAME)
    def test_output_is_in_proportion_to_the_file(self, length):
        names = [str(number).rjust(length, "x") for number in range(100)]
        model = sequential(
            *[entry("GRU", name, units=2, unroll=True) for name in names]
        )
        for _ in range(saved_architecture.MAX_DEPTH - 1):
            model = entry("Sequential", "m" * 500, layers=[model])
        text = json.dumps(model)
        report = explain_cudnn(text, "torch")
        self.assertLen({layer.path for layer in report.layers}, 100)
        self.assertEndsWith(report.layers[0].path, f"/m/{names[0]}")
        with self.assertRaises(NotImplementedError) as caught:
            report.raise_if_incompatible()
        for output in (report, report.to_dict(), caught.exception):
            self.assertLess(len(str(output)), 10 * len(text))

    @parameterized.parameters(
        ("2.0.8", ["recurrent_activation", "reset_after"]),
        ("2.2.4", ["recurrent_activation", "reset_after"]),
        ("2.3.1", ["reset_after"]),
        ("2.3.0-tf", []),
        ("2.10.0", []),
        ("3.3.3", []),
    )
    def test_each_versions_defaults(self, version, expected):
        path = self.h5(sequential(entry("GRU", units=2)), version)
        self.assertEqual(verdicts(path), [("m/x", expected)])

    def test_keras_2_1_sequential_is_a_list(self):
        gru = entry(
            "GRU",
            units=2,
            activation="tanh",
            recurrent_activation="hard_sigmoid",
            implementation=0,
        )
        path = self.h5({"class_name": "Sequential", "config": [gru]}, "2.1.3")
        expected = ["recurrent_activation", "reset_after"]
        self.assertEqual(verdicts(path), [("sequential/x", expected)])

    def test_keras_2_bidirectional_states_one_direction(self):
        both = entry("Bidirectional", "b", layer=entry("LSTM", units=2))
        self.assertEqual(
            verdicts(self.h5(sequential(both), "2.3.1")),
            [("m/b/forward_x", []), ("m/b/backward_x", [])],
        )

    @parameterized.parameters("LSTM", "GRU")
    def test_cudnn_layers(self, name):
        path = self.h5(sequential(entry(f"CuDNN{name}", units=5)), "2.2.4")
        report = explain_cudnn(path, "tensorflow")
        (found,) = report.layers
        self.assertTrue(found.uses_cudnn)
        self.assertRegex(found.note, f"Stock.*cannot load.*as {name}.*--fix")
        self.assertRegex(str(report), "Next: .*convert it")

    def test_a_model_that_tensorflow_js_made(self):
        gru = entry("GRU", "a", units=2, implementation=None, reset_after=False)
        cells = [entry("LSTMCell", name, units=2) for name in "cd"]
        model = sequential(gru, entry("RNN", "b", cells=cells))
        topology = model | {"keras_version": "tfjs-layers 4.22.0"}
        path = self.write(json.dumps({"modelTopology": topology}).encode())
        gates = "recurrent_activation"
        self.assertEqual(
            verdicts(path), [("m/a", [gates, "reset_after"]), ("m/b", [gates])]
        )
        self.assertRegex(str(explain_cudnn(path)), "Next: .*tensorflowjs_conv")
        text = json.dumps({"modelTopology": sequential(entry("Own"))})
        self.assertIn("Next: rebuild the model", str(explain_cudnn(text)))

    def test_custom_layer_is_not_examined(self):
        holder = Holder(L.LSTM(2, name="in"), name="own")
        text = json.dumps(serialization_lib.serialize_keras_object(holder))
        report = explain_cudnn(text, "torch")
        self.assertEqual([e.path for e in report.not_examined], ["own"])
        self.assertEqual([e.path for e in report.layers], ["own/in"])
        self.assertIn("own (Holder): It is a custom class", str(report))
        with self.assertWarnsRegex(UserWarning, "Not examined.*: own"):
            report.raise_if_incompatible()
        with self.assertRaisesRegex(NotImplementedError, "custom class"):
            report.raise_if_incompatible(strict=True)

    def test_subclassed_model_does_not_pass_as_empty(self):
        report = explain_cudnn(self.h5(entry("Translator")))
        with self.assertRaisesRegex(NotImplementedError, "not be examined"):
            report.raise_if_incompatible()

    def test_own_activation_and_cell(self):
        tanh = {"class_name": "function", "config": "tanh", "module": "mine"}
        model = sequential(
            entry("LSTM", "a", units=2, activation=tanh),
            entry("RNN", "b", cell=entry("PeepholeLSTMCell", units=2)),
        )
        self.assertEqual(
            verdicts(self.h5(model)),
            [("m/a", ["activation"]), ("m/b", ["layer_type"])],
        )

    def test_nothing_is_deserialized(self):
        x = L.Input((3, 2))
        y = L.Lambda(lambda x: x, (3, 2))(x)
        model = models.Model(x, L.LSTM(2, name="x")(y), name="m")
        model.save(self.folder / "m.keras")
        with (
            mock.patch.object(marshal, "loads") as loads,
            mock.patch.object(
                serialization_lib, "_retrieve_class_or_fn"
            ) as get,
        ):
            self.assertEqual(verdicts(self.folder / "m.keras"), [("m/x", [])])
        loads.assert_not_called()
        get.assert_not_called()

    def test_the_strict_gate_names_a_lambda(self):
        hiding = L.Lambda(lambda x: L.LSTM(2, "relu")(x), name="hiding")
        model = models.Sequential([hiding])
        for source in (model, model.to_json()):
            report = explain_cudnn(source, "torch")
            with warnings.catch_warnings(action="error"):
                report.raise_if_incompatible()
            with self.assertWarnsRegex(UserWarning, "not examined: hiding"):
                report.raise_if_incompatible(strict=True)

    def test_weights_are_not_read(self):
        model, weights = sequential(entry("LSTM", units=10**9)), bytes(2**24)
        members = {
            "model.weights.h5": weights,
            "config.json": json.dumps(model),
            "metadata.json": '{"keras_version": "3.16.0"}',
        }
        paths = [self.zip(members), self.h5(model)]
        with h5py.File(paths[1], "a") as file:
            file["model_weights/kernel"] = np.frombuffer(weights, "uint8")
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for path in paths:
            self.assertEqual(verdicts(path), [("m/x", [])])
        self.assertLess(tracemalloc.get_traced_memory()[1], len(weights) / 4)

    def test_names_print_as_text(self):
        name = "[red]\x1b]0;t\x07\ud800"
        layers = [entry("LSTM", name, units=2, activation=name), entry(name)]
        text = str(explain_cudnn(self.h5(sequential(*layers))))
        self.assertIn(r"[red]\x1b]0;t\x07\ud800:", text)
        self.assertTrue(text.replace("\n", "").isprintable())


class UnreadableFileTest(FileTestCase):
    def assertRefused(self, source, cause):
        with self.assertRaisesRegex(ValueError, f"^Cannot read .*{cause}"):
            explain_cudnn(source)

    def test_not_a_model(self):
        self.assertRefused(self.write(b"[1]"), "m.keras.*not a Keras model")
        self.assertRefused(self.folder / "none.keras", "no such file")

    def test_keras_1(self):
        self.assertRefused(self.h5(sequential(), "1.2.2"), "Keras 1")

    @parameterized.parameters("many", None, -1, float("inf"))
    def test_damaged_argument(self, units):
        model = sequential(entry("LSTM", units=units))
        self.assertRefused(json.dumps(model), "damaged")

    def test_limits(self):
        model = entry("LSTM", units=2)
        for _ in range(saved_architecture.MAX_DEPTH):
            model = sequential(model)
        self.assertLen(verdicts(json.dumps(model)), 1)
        self.assertRefused(json.dumps(sequential(model)), "32 levels")
        many = [entry("Dense")] * saved_architecture.MAX_LAYERS
        self.assertRefused(json.dumps(sequential(*many)), "10,000 layers")
        self.assertRefused(json.dumps(entry("Dense", "x" * 501)), "500 char")

    def test_a_small_file_cannot_stand_for_a_huge_model(self):
        both, stack = entry("LSTM", units=2), entry("LSTMCell", units=2)
        for number in range(20):
            both = entry("Bidirectional", layer=both)
            again = {"shared_object_id": number}
            stack = entry("StackedRNNCells", cells=[stack | again, again])
        self.assertRefused(json.dumps(both), "2 levels of Bidirectional")
        self.assertRefused(json.dumps(entry("RNN", cell=stack)), "10,000 lay")
