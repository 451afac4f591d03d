import os

import numpy as np

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.saving import saving_api


class SavedOpsTest(testing.TestCase):
    def test_ops_beside_layers_of_the_same_name(self):
        x = layers.Input((3, 2))
        mask = ops.any(ops.not_equal(x, 0), axis=-1)
        y = layers.Concatenate(name="layer")([x, ops.concatenate([x, x], -1)])
        model = models.Model(x, layers.GRU(2)(y, mask=mask))
        path = os.path.join(self.get_temp_dir(), "model.h5")
        model.save(path)
        loaded = saving_api.load_model(path)
        padded = np.float32([[[1, 2], [3, 4], [0, 0]]])
        self.assertAllClose(loaded(padded), model(padded))
        self.assertIsInstance(loaded.get_layer("layer"), layers.Concatenate)
