from keras.src import initializers
from keras.src import layers
from keras.src import testing


class RenamedInitializerTest(testing.TestCase):
    def test_layer_that_keras_3_3_saved(self):
        saved = {
            "module": "keras.initializers",
            "class_name": "OrthogonalInitializer",
            "config": {"gain": 2.0, "seed": None},
            "registered_name": None,
        }
        config = {"units": 2, "recurrent_initializer": saved}
        initializer = layers.LSTM.from_config(config).recurrent_initializer
        self.assertIsInstance(initializer, initializers.Orthogonal)
        self.assertEqual(initializer.gain, 2.0)
