import json
import os

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.legacy.saving.keras2_models_test import SHAPE
from keras.src.legacy.saving.keras2_models_test import entry
from keras.src.legacy.saving.keras2_models_test import sequential
from keras.src.models.model import model_from_json

RNN = {"units": 3, "return_sequences": True, "use_bias": False}


def both_ways(name):
    inner = entry("SimpleRNN", "rnn", **RNN)
    return entry("Bidirectional", name, layer=inner, merge_mode="sum", **SHAPE)


def rebuilt(layer):
    config = {**sequential(layer), "keras_version": "2.15.0"}
    return model_from_json(json.dumps(config))


def nested(*entries):
    return entry(
        "Sequential", layers=list(entries), build_input_shape=[2, 4, 3]
    )


class Keras2OrderTest(testing.TestCase):
    def load(self, model, *owners, by_name=False):
        """Returns the place in the file of each kernel that was loaded."""
        path = os.path.join(self.get_temp_dir(), "old.h5")
        kinds = ("kernel:0", "recurrent_kernel:0")
        names = [f"{owner}/{kind}" for owner in owners for kind in kinds]
        with h5py.File(path, "w") as file:
            file.attrs.update(keras_version="2.15.0", layer_names=["layer"])
            group = file.create_group("layer")
            group.attrs["weight_names"] = names
            for i, name in enumerate(names):
                group[name] = np.full((3, 3), i // 2)
        model.load_weights(path, by_name=by_name)
        return [value[0, 0] for value in model.get_weights()[::2]]

    @parameterized.parameters(False, True)
    def test_frozen_forward_half(self, by_name):
        saved = ("layer/backward_rnn/cell", "layer/forward_rnn/cell")
        model = rebuilt(both_ways("layer"))
        self.assertEqual(self.load(model, *saved, by_name=by_name), [1, 0])

    def test_frozen_half_in_a_nested_model(self):
        model = rebuilt(nested(both_ways("a"), both_ways("b")))
        saved = ("a/backward_r", "b/forward_r", "b/backward_r", "a/forward_r")
        self.assertEqual(self.load(model, *saved), [3, 0, 1, 2])
        with self.assertRaisesRegex(ValueError, "with a part frozen"):
            self.load(model, *(f"other_{name}" for name in saved))

    def test_layer_that_is_named_like_a_part(self):
        plain = entry("SimpleRNN", "query", **RNN)
        model = rebuilt(nested(both_ways("a"), plain))
        saved = ("a/backward_r", "query/cell", "a/forward_r")
        self.assertEqual(self.load(model, *saved), [2, 0, 1])

    def test_frozen_cell_in_a_nested_model(self):
        chain = [entry("SimpleRNN", name, **RNN, **SHAPE) for name in "ab"]
        model = rebuilt(nested(*chain))
        self.assertEqual(self.load(model, "b/cell", "a/cell"), [1, 0])
        self.assertEqual(self.load(model, "c/cell", "a/cell"), [0, 1])

    def test_names_in_the_users_code_do_not_count(self):
        chain = [layers.SimpleRNN(name=name, **RNN) for name in "ab"]
        inner = models.Sequential(chain)
        model = models.Sequential([layers.Input((4, 3)), inner])
        self.assertEqual(self.load(model, "b/cell", "a/cell"), [0, 1])
