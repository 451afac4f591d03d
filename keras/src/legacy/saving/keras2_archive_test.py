import io
import json
import os
import zipfile

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import testing
from keras.src.saving import saving_api

RNG = np.random.default_rng(0)
FIRST, SECOND = (
    [RNG.normal(size=shape) for shape in ((2, 6), (2, 6), (2, 6))]
    for _ in range(2)
)
OLD = "_layer_checkpoint_dependencies"
PATHS = ("layers/gru/cell", "layers/gru_1/cell")


def entry(class_name, **config):
    return {
        "module": "keras.layers",
        "class_name": class_name,
        "config": config,
    }


def gru(name, gates):
    saved = {"reset_after": True, "return_sequences": True, "time_major": False}
    return entry("GRU", name=name, units=2, recurrent_activation=gates, **saved)


class Keras2ArchiveTest(testing.TestCase):
    def save(self, paths, *more_layers):
        shape = {"class_name": "__tuple__", "config": [None, 3, 2]}
        start = entry("InputLayer", name="x", batch_input_shape=shape)
        chain = [start, gru("a", "sigmoid"), gru("b", "hard_sigmoid")]
        config = entry("Sequential", layers=[*chain, *more_layers])
        config["compile_config"] = {"optimizer": "adam", "loss": "mse"}
        with h5py.File(weights := io.BytesIO(), "w") as file:
            file.create_group("vars")
            for path, values in zip(paths, (FIRST, SECOND)):
                file.create_group(f"{path}/vars").update(zip("012", values))
        path = os.path.join(self.get_temp_dir(), "old.keras")
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", json.dumps(config))
            archive.writestr("model.weights.h5", weights.getvalue())
        return path

    def assert_has_saved_weights(self, model):
        gates = np.repeat([1.2, 1.2, 1], 2)
        expected = FIRST + [gates * value for value in SECOND]
        for pair in zip(model.get_weights(), expected, strict=True):
            self.assertAllClose(*pair)

    @parameterized.named_parameters(
        ("2_14", PATHS),
        ("2_13", (f"{OLD}/gru/cell", f"{OLD}/gru_2/cell")),
        ("windows", ("layers\\gru\\cell", "layers\\gru_1\\cell")),
    )
    def test_loads(self, paths):
        model = saving_api.load_model(self.save(paths))
        self.assert_has_saved_weights(model)
        self.assertEqual(type(model.optimizer).__name__, "Adam")

    def test_gates_are_scaled_only_once(self):
        model = saving_api.load_model(old := self.save(PATHS), compile=False)
        self.assertFalse(model.compiled)
        model.save_weights(new := old.replace(".keras", ".weights.h5"))
        for path in (old, new):
            model.load_weights(path)
            self.assert_has_saved_weights(model)

    def test_missing_weights(self):
        with self.assertRaisesRegex(ValueError, "expected 3 variables"):
            saving_api.load_model(self.save(PATHS[:1]))

    def test_a_layer_that_is_shared_with_a_nested_model(self):
        nested = entry("Sequential", name="inner", layers=[gru("a", "sigmoid")])
        with self.assertRaisesRegex(ValueError, "'a' seems to be shared"):
            saving_api.load_model(self.save(PATHS, nested))

    def test_safe_mode(self):
        code = {"class_name": "__tuple__", "config": ["", None, None]}
        path = self.save(PATHS, entry("Lambda", name="f", function=code))
        with self.assertRaisesRegex(ValueError, "arbitrary code"):
            saving_api.load_model(path)
