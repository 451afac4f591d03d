import json
import os
import zipfile

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.models.cloning import clone_model
from keras.src.models.model import model_from_json
from keras.src.saving import saving_api

MASK = np.array([[True, True, False, False]])
PADDED = np.ones((1, 4, 2), "float32") * MASK[..., None]


def chain(*rest):
    return models.Sequential([layers.Input((None, 2)), layers.Masking(), *rest])


def stack():
    return chain(layers.GRU(2, return_sequences=True), layers.GRU(2))


class OlderMasksTest(testing.TestCase):
    def reload(self, model, version, form="zip"):
        """Loads the model from a file that names this version of Keras."""
        path = os.path.join(self.get_temp_dir(), "model")
        if form == "h5":
            model.save(f"{path}.h5")
            with h5py.File(f"{path}.h5", "a") as file:
                file.attrs["keras_version"] = version
            return saving_api.load_model(f"{path}.h5")
        model.save(path, zipped=False)
        with open(f"{path}/metadata.json", "w") as file:
            json.dump({"keras_version": version}, file)
        if form == "folder":
            return saving_api.load_model(path)
        with zipfile.ZipFile(f"{path}.keras", "w") as archive:
            for name in ("metadata.json", "config.json", "model.weights.h5"):
                archive.write(f"{path}/{name}", name)
        return saving_api.load_model(f"{path}.keras")

    def with_copies(self, model):
        copies = [self.reload(model, "3.16.0", form) for form in ("zip", "h5")]
        copies.append(clone_model(model))
        copies[-1].set_weights(model.get_weights())
        return [model, *copies]

    def ignores_padding(self, model):
        return np.allclose(
            *map(model.predict_on_batch, (PADDED, PADDED[:, :2]))
        )

    def test_versions(self):
        for version in ("2.0.5", b"2.2.4-tf", "0.1.7", "3.8.0", "3.15.1"):
            self.assertTrue(mask_propagation.value_for(version))
        for version in ("3.16.0", "3.100.0", "4.0.0", "", None):
            self.assertFalse(mask_propagation.value_for(version))

    @parameterized.parameters("zip", "folder", "h5")
    def test_only_an_older_file_passes_masks_on(self, form):
        older = self.reload(stack(), "3.15.1", form)
        self.assertTrue(self.ignores_padding(older))
        self.assertFalse(stack().layers[1].supports_masking)
        today = self.reload(stack(), "3.16.0", form)
        self.assertFalse(today.layers[1].supports_masking)

    def test_json_from_keras_2(self):
        first = {"name": "masking", "batch_input_shape": [None, None, 2]}
        entries = [{"class_name": "Masking", "config": first}]
        for is_first in (True, False):
            config = {"units": 2, "return_sequences": is_first}
            entries.append({"class_name": "GRU", "config": config})
        saved = {"class_name": "Sequential", "config": entries}
        model = model_from_json(json.dumps({**saved, "keras_version": "2.1.4"}))
        self.assertTrue(self.ignores_padding(model))

    def test_mask_of_a_backward_layer_is_not_reversed(self):
        model = chain(layers.GRU(2, return_sequences=True, go_backwards=True))
        for each in self.with_copies(self.reload(model, "3.8.0")):
            self.assertAllClose(get_keras_mask(each(PADDED)), MASK)

    def test_keras_3_passes_on_but_ignores_a_mask_beside_a_state(self):
        x, state = layers.Input((None, 2)), layers.Input((2,))
        decoder = layers.GRU(2, return_sequences=True)
        model = models.Model(
            [x, state], decoder(layers.Masking()(x), initial_state=state)
        )
        inputs = [PADDED, np.ones((1, 2), "float32")]
        unmasked = decoder(inputs[0], initial_state=inputs[1])
        for each in self.with_copies(self.reload(model, "3.8.0")):
            self.assertAllClose(each(inputs), unmasked)
            self.assertAllClose(get_keras_mask(each(inputs)), MASK)

    def test_loss_skips_padding(self):
        model = chain(layers.GRU(2, return_sequences=True))
        model = self.reload(model, "3.8.0")
        model.compile(loss="mse")
        short = PADDED[:, :2]
        losses = [model.test_on_batch(x, x) for x in (PADDED, short)]
        self.assertAllClose(*losses)
