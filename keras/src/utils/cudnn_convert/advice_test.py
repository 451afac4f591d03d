import json
import pathlib
import shlex
import zipfile

import h5py
from absl.testing import parameterized

from keras.src import activations
from keras.src import constraints
from keras.src import initializers
from keras.src import layers as L
from keras.src import models
from keras.src import regularizers
from keras.src import testing
from keras.src.utils.cudnn_convert import files
from keras.src.utils.cudnn_report.explain import explain_cudnn

CALL = "keras.utils.convert_to_cudnn(model"


class Own(L.Wrapper):
    def call(self, x):
        return self.layer(x)


def squash(x):
    return x


def chain(*layers):
    return models.Sequential([L.Input((3, 2)), L.LSTM(2, unroll=True), *layers])


def last_line(source):
    return str(explain_cudnn(source, "torch")).splitlines()[-1]


class AdviceTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.get_temp_dir())

    def assertAdvises(self, source, *words):
        start, _, command = last_line(source).partition(": keras-cudnn ")
        self.assertEqual(start, "Next: convert it")
        self.assertEqual(shlex.split(command), list(map(str, [source, *words])))

    def test_a_model_in_memory(self):
        self.assertEndsWith(last_line(L.LSTM(2, unroll=True)), f"{CALL})")
        self.assertIn(f"{CALL}, retrain=True)", last_line(L.LSTM(2, "relu")))
        slow = {"units": 2, "unroll": True}
        for layer in (Own(L.LSTM(**slow)), L.LSTM(**slow, use_cudnn=False)):
            self.assertNotIn("convert", last_line(layer))

    def test_it_names_a_file_that_does_not_exist_yet(self):
        model = chain(Own(L.Dense(2)), L.Lambda(squash))
        model.save(path := self.folder / "my model.keras")
        self.assertAdvises(
            path, "--fix", new := self.folder / "my model-cudnn.keras"
        )
        new.touch()
        self.assertAdvises(path, "--fix", new.with_stem("my model-cudnn-2"))

    def test_json_and_its_weights(self):
        model, path = chain(), self.folder / "m.json"
        path.write_text(model.to_json())
        self.assertStartsWith(last_line(path), "Next: find the file with its")
        model.save_weights(weights := self.folder / "m.weights.h5")
        new = self.folder / "m-cudnn.keras"
        self.assertAdvises(path, "--weights", weights, "--fix", new)

    @parameterized.parameters(
        lambda: L.Lambda(squash),
        lambda: Own(L.Dense(2)),
        lambda: L.Dense(2, squash),
    )
    def test_an_hdf5_file_that_needs_code(self, layer):
        chain(layer()).save(path := self.folder / "m.h5")
        self.assertEndsWith(last_line(path), f"there: {CALL})")

    @parameterized.parameters("AddLoss", "TFOpLambda", "LocallyConnected1D")
    def test_a_class_that_only_keras_2_loads(self, name):
        chain(L.Identity()).save(path := self.folder / "m.h5")
        self.assertAdvises(path, "--fix", self.folder / "m-cudnn.keras")
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            config["config"]["layers"][-1]["class_name"] = name
            file.attrs.update(
                model_config=json.dumps(config), keras_version="2.6"
            )
        self.assertEndsWith(last_line(path), f"there: {CALL})")

    def test_an_hdf5_file_with_an_op_that_loads(self):
        x = L.Input((3, 2))
        y = L.LSTM(2, unroll=True, return_sequences=True)(x)[:, -1]
        models.Model(x, y).save(path := self.folder / "m.h5")
        self.assertAdvises(path, "--fix", self.folder / "m-cudnn.keras")

    def test_a_file_without_its_weights(self):
        with zipfile.ZipFile(path := self.folder / "m.keras", "w") as file:
            file.writestr("config.json", chain().to_json())
        self.assertEndsWith(last_line(path), f"there: {CALL})")

    def test_keras_has_each_name_that_counts_as_built_in(self):
        known = {
            "activation": {*activations.ALL_OBJECTS_DICT, *dir(L)},
            "constraint": constraints.ALL_OBJECTS_DICT,
            "initializer": {
                *initializers.ALL_OBJECTS_DICT,
                "OrthogonalInitializer",
            },
            "regularizer": regularizers.ALL_OBJECTS_DICT,
        }
        for kind, names in files._BUILT_IN.items():
            self.assertContainsSubset(names.split(), known[kind])
