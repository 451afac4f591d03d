import json
import pathlib

import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.saving import saving_api
from keras.src.utils.cudnn_report.explain import explain_cudnn

X = np.ones((8, 3, 2), "float32")


class SavedTrainingTest(testing.TestCase):
    @parameterized.parameters(
        ("3.8.0", False, False, True),
        ("3.15.1", False, False, True),
        ("3.16.0", False, False, False),
        # These are no defaults, so the user has asked for them.
        ("3.8.0", True, False, False),
        ("3.8.0", False, True, True),
    )
    def test_dropout_in_training(self, version, is_nested, saved, drops):
        layer = layers.LSTM(8, recurrent_dropout=0.5, seed=1)
        layer = models.Sequential([layer]) if is_nested else layer
        x = layers.Input(X.shape[1:])
        path = pathlib.Path(self.get_temp_dir(), "model")
        models.Model(x, layer(x, training=saved)).save(path, zipped=False)
        metadata = json.dumps({"keras_version": version})
        (path / "metadata.json").write_text(metadata)

        model = saving_api.load_model(path)
        live, read = (
            explain_cudnn(each, "torch").to_dict()["layers"]
            for each in (model, path)
        )
        self.assertEqual(live, read)
        for training, expected in ((True, drops), (False, saved)):
            rows = ops.convert_to_numpy(model(X, training=training))
            self.assertEqual(not np.allclose(rows, rows[0], 0, 1e-5), expected)
