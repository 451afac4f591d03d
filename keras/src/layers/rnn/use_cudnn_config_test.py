import os

from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import saving
from keras.src import testing
from keras.src.models.cloning import clone_model


class SavedSettingTest(testing.TestCase):
    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_false_survives_saving_and_cloning(self, name, wrap):
        layer = getattr(layers, name)(2, use_cudnn=False)
        layer = layers.Bidirectional(layer) if wrap else layer
        model = models.Sequential([layers.Input((3, 1)), layer])
        path = os.path.join(self.get_temp_dir(), "model.keras")
        model.save(path)
        for copy in (saving.load_model(path), clone_model(model)):
            parts = [x for x in copy._flatten_layers() if hasattr(x, "cell")]
            self.assertEqual([x.use_cudnn for x in parts], [False] * (1 + wrap))

    @parameterized.parameters("auto", True)
    def test_no_other_value_is_written(self, value):
        self.assertNotIn(
            "use_cudnn", layers.LSTM(1, use_cudnn=value).get_config()
        )

    def test_subclasses_round_trip(self):
        class Forwards(layers.GRU):
            def __init__(self, units, **kwargs):
                super().__init__(units, **kwargs)

        class Supplies(layers.GRU):
            def __init__(self, units, **kwargs):
                super().__init__(units, use_cudnn=False, **kwargs)

        class Restores(layers.GRU):
            @classmethod
            def from_config(cls, config):
                return cls(use_cudnn=False, **config)

        off = {"use_cudnn": False}
        for layer in (Forwards(2, **off), Supplies(2), Restores(2, **off)):
            copy = type(layer).from_config(layer.get_config())
            self.assertIs(copy.use_cudnn, False)

    def test_backward_layer_keeps_its_setting(self):
        backward = layers.LSTM(1, go_backwards=True, use_cudnn=False)
        layer = layers.Bidirectional(layers.LSTM(1), backward_layer=backward)
        for each in (layer, type(layer).from_config(layer.get_config())):
            self.assertEqual(each.forward_layer.use_cudnn, "auto")
            self.assertIs(each.backward_layer.use_cudnn, False)
