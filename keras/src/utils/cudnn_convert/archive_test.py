import json
import pathlib
import warnings
import zipfile

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.saving import saving_api
from keras.src.utils.cudnn_convert import archive
from keras.src.utils.cudnn_convert.converter import convert_to_cudnn
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_convert.stock_keras import StockKeras
from keras.src.utils.cudnn_report import saved_architecture

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
STEPS = {"return_sequences": True}


def chain(*layers):
    model = models.Sequential([L.Input(X.shape[1:]), *layers], name="m")
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.weights])
    return model


def graph(*layers):
    y = x = L.Input(X.shape[1:])
    for layer in layers:
        y = layer(y) * 2
    return models.Model(x, y)


def contents(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def described(model):
    """Lists each recurrent layer's class, config and record, as saved."""
    layers = [x for x in model._flatten_layers() if isinstance(x, L.RNN)]
    return [
        (type(x), json.dumps(x.get_config()), vars(x).get("_stock_arguments"))
        for x in layers
    ]


class ArchiveTest(testing.TestCase):
    def convert(self, model, retrain=False, name="old.keras"):
        self.old = pathlib.Path(self.get_temp_dir(), name)
        self.new = pathlib.Path(self.get_temp_dir(), "new.keras")
        model.save(self.old, zipped=name.endswith(".keras"))
        plan = Plan(saved_architecture.from_file(self.old), retrain)
        archive.write(self.old, self.new, StockKeras(plan))
        return self.new

    @parameterized.parameters(
        lambda: [L.Masking(), L.Bidirectional(L.LSTM(2, unroll=True))],
        lambda: [L.GRU(2, L.Activation("tanh"), recurrent_dropout=0.1)],
        # Each new layer takes the name of a later layer's group of weights.
        lambda: [
            L.RNN(L.LSTMCell(2, seed=3), activity_regularizer="l2", **STEPS),
            L.LSTM(2, **STEPS),
            L.RNN(L.SimpleRNNCell(2)),
        ],
        lambda: [
            graph(
                L.RNN([L.GRUCell(2, reset_after=False), L.GRUCell(2)], **STEPS),
                chain(L.Bidirectional(L.RNN(L.GRUCell(1), **STEPS))),
            )
        ],
        lambda: [
            L.Bidirectional(L.LSTM(1, "tanh", "hard_sigmoid", **STEPS)),
            L.GRU(2, "tanh", "hard_sigmoid", reset_after=False, **STEPS),
            L.RNN([L.GRUCell(2, "tanh", "hard_sigmoid"), L.LSTMCell(2)]),
        ],
        lambda: [
            L.Reshape((3, 2, 1)),
            L.TimeDistributed(L.GRU(2, use_bias=False, reset_after=False)),
            L.GRU(2, "relu", reset_after=False, trainable=False),
        ],
    )
    def test_the_file_gets_what_the_model_in_memory_gets(self, layers):
        model = chain(*layers())
        expected = convert_to_cudnn(model, retrain=True).model
        loaded = saving_api.load_model(self.convert(model, retrain=True))
        self.assertNotEqual(described(loaded), described(model))
        self.assertEqual(described(loaded), described(expected))
        for a, b in zip(loaded.weights, expected.weights, strict=True):
            self.assertAllClose(a, b)
        self.assertAllClose(loaded(X), expected(X), atol=1e-5)

    def test_only_the_config_changes_and_no_code_runs(self):
        class Own(L.Identity):
            pass

        lstm = L.LSTM(2, unroll=True)
        self.convert(chain(L.Lambda(lambda x: x, (3, 2)), lstm, Own()))
        old, new = contents(self.old), contents(self.new)
        expected = json.loads(old.pop("config.json"))
        entry = expected["config"]["layers"][2]
        entry["config"]["unroll"] = False
        self.assertEqual(json.loads(new.pop("config.json")), expected)
        self.assertEqual(new, old)

    def test_a_name_that_only_early_keras_3_had(self):
        self.convert(chain(L.GRU(2)), name="folder")
        text = (path := self.old / "config.json").read_text()
        path.write_text(text.replace("Orthogonal", "OrthogonalInitializer"))
        plan = Plan(saved_architecture.from_file(self.old), retrain=False)
        archive.write(self.old, self.new, StockKeras(plan))
        self.assertEqual(contents(self.new)["config.json"].decode(), text)

    def test_an_unzipped_model(self):
        model = chain(L.RNN(L.GRUCell(2)))
        loaded = saving_api.load_model(self.convert(model, name="folder"))
        self.assertIsInstance(loaded.layers[0], L.GRU)
        self.assertAllClose(loaded(X), model(X), atol=1e-5)

    @pytest.mark.requires_trainable_backend
    def test_the_optimizers_state_stays_unless_predictions_change(self):
        model = chain(L.RNN(L.GRUCell(2, reset_after=False)))
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        model.optimizer.iterations.assign(7)
        for retrain, step in ((False, 7), (True, 0)):
            with warnings.catch_warnings(action="ignore"):
                loaded = saving_api.load_model(self.convert(model, retrain))
            self.assertAllClose(loaded.optimizer.iterations, step)

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="Needs TF")
    def test_assets_follow_their_layer(self):
        stack = L.RNN([L.LSTMCell(2), L.LSTMCell(2)])
        lookup = L.IntegerLookup()
        lookup.adapt([5, 5, 7])
        x, ids = L.Input((3, 2)), L.Input((1,), dtype="int64")
        words = models.Sequential([lookup], name="words")
        model = models.Model([x, ids], [stack(x), words(ids)])
        loaded = saving_api.load_model(self.convert(model))
        new = loaded.get_layer("words").layers[0]
        self.assertEqual(new.get_vocabulary(), lookup.get_vocabulary())
