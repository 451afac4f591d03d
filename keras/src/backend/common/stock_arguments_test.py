import json
import os

from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.backend.common import stock_arguments
from keras.src.models.cloning import clone_model
from keras.src.saving import saving_api
from keras.src.saving.serialization_lib import deserialize_keras_object
from keras.src.saving.serialization_lib import serialize_keras_object
from keras.src.utils.cudnn_report.explain import explain_cudnn

FOR_STOCK = {"use_cudnn": False, "unroll": True}


def kept_on_loop(**kwargs):
    stock_arguments.remember(layer := L.LSTM(2, **kwargs), FOR_STOCK)
    return layer


class StockArgumentsTest(testing.TestCase):
    def test_the_record_stands_beside_the_config(self):
        entry = serialize_keras_object(kept_on_loop())
        self.assertLessEqual(FOR_STOCK.items(), entry["config"].items())
        self.assertEqual(
            entry["patched_config"], {"use_cudnn": "auto", "unroll": False}
        )
        self.assertNotIn("patched_config", serialize_keras_object(L.LSTM(2)))

    @parameterized.parameters("m.keras", "m.h5")
    def test_it_holds_here_and_is_saved_again(self, name):
        both = L.Bidirectional(kept_on_loop())
        first = kept_on_loop(return_sequences=True)
        model = models.Sequential([L.Input((3, 2)), first, both])
        model.save(path := os.path.join(self.get_temp_dir(), name))
        explain_cudnn(path, "torch").raise_if_incompatible(strict=True)
        first, both = saving_api.load_model(path).layers
        for layer in (first, both.forward_layer, both.backward_layer):
            self.assertEqual((layer.use_cudnn, layer.unroll), ("auto", False))
            self.assertEqual(stock_arguments.of(layer), FOR_STOCK)

    @parameterized.parameters(False, True)
    def test_a_clone_keeps_it(self, recursive):
        steps = {"return_sequences": True}
        inner = models.Sequential([kept_on_loop(**steps)])
        both = L.Bidirectional(kept_on_loop(**steps))
        chain = [kept_on_loop(**steps), inner, both, L.LSTM(2)]
        model = models.Sequential([L.Input((3, 2)), *chain])
        clone = clone_model(model, recursive=recursive)
        first, inner, both, last = clone.layers
        for layer in (first, *inner.layers, *both._layers):
            self.assertEqual((layer.use_cudnn, layer.unroll), ("auto", False))
            self.assertEqual(stock_arguments.of(layer), FOR_STOCK)
        self.assertEqual(stock_arguments.of(last), {})

    def test_opting_out_later_holds_here_too(self):
        layer = kept_on_loop()
        layer.use_cudnn = False
        loaded = deserialize_keras_object(serialize_keras_object(layer))
        self.assertIs(loaded.use_cudnn, False)

    @parameterized.parameters("[]", '{"units": 3}')
    def test_a_damaged_record(self, record):
        entry = serialize_keras_object(L.LSTM(2))
        entry["patched_config"] = json.loads(record)
        with self.assertRaisesRegex(ValueError, "'patched_config' must be"):
            deserialize_keras_object(entry)
