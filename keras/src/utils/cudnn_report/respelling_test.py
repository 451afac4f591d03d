import importlib
import json
import os

import numpy as np
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.utils.cudnn_report.converter import convert_to_cudnn
from keras.src.utils.cudnn_report.explain import explain_cudnn

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")


def chain(layer):
    return models.Sequential([L.Input(X.shape[1:]), layer], name="m")


def costs(source, backend="torch"):
    return explain_cudnn(source, backend).recurrent_layers[0].costs


def tanh(x):
    return x


tanh.__module__ = "user_code"


class RespellingTest(testing.TestCase):
    def assertIsFree(self, model):
        result = convert_to_cudnn(model, sample=X)
        self.assertTrue(result.changes and result.keeps_predictions)
        self.assertLess(result.drift, 1e-6)
        json.dumps(result.to_dict())
        report = explain_cudnn(result.model, "torch")
        report.raise_if_incompatible(strict=True)

    @parameterized.parameters(
        (L.LSTM, "activation", "tanh"),
        (L.GRU, "recurrent_activation", "sigmoid"),
        (L.SimpleRNN, "activation", "relu"),
        (lambda *a, **k: L.RNN(L.GRUCell(*a, **k)), "activation", "tanh"),
        (
            lambda *a, **k: L.Bidirectional(L.LSTM(*a, **k)),
            "activation",
            "tanh",
        ),
    )
    def test_an_activation_layer(self, make, argument, name):
        model = chain(make(2, **{argument: L.Activation(name)}))
        model.save(path := os.path.join(self.get_temp_dir(), "m.keras"))
        for source in (model, path):
            self.assertEqual(costs(source), {argument: "nothing"})
            self.assertEqual(costs(source, None)[argument], "nothing")
            text = " ".join(str(explain_cudnn(source, "torch")).split())
            self.assertIn(f"Use {argument}={name!r}. Cost: nothing.", text)
            self.assertNotIn("retrain", text)
            self.assertIn("Next: convert it", text)
        self.assertIsFree(model)

    def test_a_frameworks_own_function(self):
        modules = {"jax": "jax.nn", "torch": "torch.nn.functional"}
        if config.backend() not in modules:
            self.skipTest("Its own sigmoid is no blocker")
        sigmoid = importlib.import_module(modules[config.backend()]).sigmoid
        model = chain(L.LSTM(2, recurrent_activation=sigmoid))
        self.assertEqual(costs(model), {"recurrent_activation": "nothing"})
        self.assertIsFree(model)

    def test_the_error_says_so_too(self):
        layer = L.LSTM(2, L.Activation("tanh"), use_cudnn=True)
        advice = r"(?s)'tanh'\. Cost: nothing.*convert_to_cudnn\(model\)"
        with self.assertRaisesRegex(ValueError, advice):
            layer(X)

    def test_another_function_still_needs_retraining(self):
        free = L.LSTMCell(2, L.Activation("tanh"))
        for layer in (
            L.LSTM(2, L.Activation("relu")),
            L.LSTM(2, L.Activation(tanh)),
            L.LSTM(2, L.Activation("tanh", activity_regularizer="l2")),
            L.RNN([L.LSTMCell(2, "relu"), free]),
        ):
            model = models.Sequential([layer])
            for source in (model, model.to_json()):
                self.assertEqual(costs(source), {"activation": "retraining"})
