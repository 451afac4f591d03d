import json
import pathlib

import h5py
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.saving import saving_api


def make_model():
    return models.Sequential([layers.Input((2,)), layers.Dense(2)])


class FileKindTest(testing.TestCase):
    @parameterized.parameters("a.keras", "a.weights.h5", "a.model", "a")
    def test_hdf5_under_another_name(self, name):
        saved, model = pathlib.Path(self.get_temp_dir(), "a.h5"), make_model()
        model.save(saved)
        path, fresh = saved.rename(saved.with_name(name)), make_model()
        fresh.load_weights(path)
        for each in (fresh, saving_api.load_model(path)):
            self.assertAllClose(each.weights[0], model.weights[0])

    @parameterized.parameters(
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04", "cut short"),
        (b"<html>", "neither a zip archive nor"),
    )
    def test_error_names_the_cause(self, content, message):
        path = pathlib.Path(self.get_temp_dir(), "a.keras")
        path.write_bytes(content)
        for load in (saving_api.load_model, make_model().load_weights):
            with self.assertRaisesRegex(ValueError, message):
                load(path)

    @parameterized.parameters(("{}", "no weights"), ('{"a', "not a JSON"))
    def test_part_of_a_model(self, architecture, message):
        path = pathlib.Path(self.get_temp_dir(), "a.h5")
        with h5py.File(path, "w") as file:
            file.attrs["model_config"] = architecture
        with self.assertRaisesRegex(ValueError, f"damaged.*{message}"):
            saving_api.load_model(path)

    @parameterized.parameters(True, False)
    def test_missing_weights(self, is_whole_layer):
        path, model = pathlib.Path(self.get_temp_dir(), "a.h5"), make_model()
        model.save(path)
        name = model.layers[0].name
        with h5py.File(path, "r+") as file:
            root = file["model_weights"]
            if not is_whole_layer:
                name += "/" + root[name].attrs["weight_names"][0]
            del root[name]
        with self.assertRaisesRegex(ValueError, f"damaged.*lacks.*'{name}'"):
            saving_api.load_model(path)

    @parameterized.parameters(
        ({"time_major": False}, False),
        ({"activation": "hard_sigmoid"}, False),
        ({}, True),
    )
    def test_keras_2_model_without_a_version(self, saved, loads):
        path = pathlib.Path(self.get_temp_dir(), "a.h5")
        config = {"batch_input_shape": [None, 2], "activation": "relu", **saved}
        chain = [{"class_name": "Activation", "config": config}]
        model = {
            "class_name": "Sequential",
            "config": {"name": "a", "layers": chain},
        }
        with h5py.File(path, "w") as file:
            file.attrs["model_config"] = json.dumps(model)
            file.create_group("model_weights").attrs["layer_names"] = []
        if loads:
            self.assertLen(saving_api.load_model(path).layers, 1)
        else:
            with self.assertRaisesRegex(ValueError, "lacks the `keras_version"):
                saving_api.load_model(path)

    def test_archive_named_as_hdf5(self):
        path = pathlib.Path(self.get_temp_dir(), "a.keras")
        make_model().save(path)
        with self.assertRaisesRegex(ValueError, "must end in `.keras`"):
            saving_api.load_model(path.rename(path.with_suffix(".h5")))
