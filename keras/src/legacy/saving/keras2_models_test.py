import json
import os
import warnings

import h5py
import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.models.model import model_from_json
from keras.src.saving import saving_api

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 4, 3)).astype("float32")
SHAPE = {"batch_input_shape": [None, 4, 3]}
HARD = {"units": 2, "recurrent_activation": "hard_sigmoid"}
LSTM_WEIGHTS = [RNG.normal(size=shape) for shape in ((3, 8), (2, 8), 8)]
GRU_WEIGHTS = [RNG.normal(size=shape) for shape in ((3, 6), (2, 6), 6)]


def hard_sigmoid(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def lstm(x, h=np.zeros((2, 2)), c=0):
    kernel, recurrent, bias = LSTM_WEIGHTS
    for step in x.swapaxes(0, 1):
        i, f, new, o = np.hsplit(step @ kernel + h @ recurrent + bias, 4)
        c = hard_sigmoid(f) * c + hard_sigmoid(i) * np.tanh(new)
        h = hard_sigmoid(o) * np.tanh(c)
    return h


def gru(x):
    kernel, recurrent, bias = GRU_WEIGHTS
    h = np.zeros((len(x), 2))
    for step in x.swapaxes(0, 1):
        a = step @ kernel + bias
        z, r = np.hsplit(hard_sigmoid(a[:, :4] + h @ recurrent[:, :4]), 2)
        h = z * h + (1 - z) * np.tanh(a[:, 4:] + (r * h) @ recurrent[:, 4:])
    return h


def entry(class_name, name="layer", **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(*entries):
    return {"class_name": "Sequential", "config": list(entries)}


def called(layer, *inputs):
    node = [[name, call, 0, {}] for name, call in map(with_call, inputs)]
    name = layer["config"]["name"]
    return {**layer, "name": name, "inbound_nodes": [node] if node else []}


def with_call(source):
    return (source, 0) if isinstance(source, str) else source


def start(name, *shape):
    return called(entry("InputLayer", name, batch_input_shape=[None, *shape]))


def functional(*entries, name="model", call=0):
    inputs = [[e["name"], 0, 0] for e in entries if not e["inbound_nodes"]]
    outputs = [[entries[-1]["name"], call, 0]]
    ends = {"input_layers": inputs, "output_layers": outputs}
    return entry("Model", name, layers=list(entries), **ends)


class Keras2ModelsTest(testing.TestCase):
    def save(self, config, weights, version="2.1.4"):
        path = os.path.join(self.get_temp_dir(), "old.h5")
        with h5py.File(path, "w") as file:
            file.attrs["model_config"] = json.dumps(config)
            root = file.create_group("model_weights")
            for each in (file, root):
                each.attrs["keras_version"] = np.bytes_(version)
            root.attrs["layer_names"] = list(weights)
            for name, values in weights.items():
                group = root.create_group(name)
                names = [f"w{i}" for i in range(len(values))]
                group.attrs["weight_names"] = names
                group.update(zip(names, values))
        return path

    def load(self, config, weights, **kwargs):
        return saving_api.load_model(self.save(config, weights), **kwargs)

    def assert_predicts(self, model, x, expected):
        """The model must also keep its predictions in today's format."""
        path = os.path.join(self.get_temp_dir(), "new.keras")
        model.save(path)
        for each in (model, saving_api.load_model(path)):
            self.assertAllClose(each(x), expected, atol=1e-5)

    def test_names_with_a_slash(self):
        layer = entry("LSTM", "encoder/lstm", **SHAPE, **HARD)
        graph = functional(start("a/x", 4, 3), called(layer, "a/x"), name="a/b")
        for config in (sequential(layer), graph):
            model = self.load(config, {"encoder/lstm": LSTM_WEIGHTS})
            self.assertEqual(model.layers[-1].name, "encoder_lstm")
            self.assert_predicts(model, X, lstm(X))

    def test_thresholded_relu(self):
        config = sequential(entry("ThresholdedReLU", theta=0.5, **SHAPE))
        model = self.load(config, {"layer": []})
        self.assertIsInstance(model.layers[0], layers.ReLU)
        self.assert_predicts(model, X, X * (X > 0.5))

    def test_add_loss_is_not_called_a_custom_layer(self):
        config = functional(start("x", 3), called(entry("AddLoss"), "x"))
        with self.assertRaisesRegex(ValueError, "built with `model.add_loss"):
            self.load(config, {"layer": []})

    @parameterized.parameters(
        {"implementation": 0},
        {"time_major": False, "dtype": entry("Policy", "float32")},
        {"bias_initializer": {"class_name": "Zeros", "config": {"dtype": "f"}}},
        {"recurrent_constraint": {"class_name": "MaxNorm", "config": {}}},
    )
    def test_lstm(self, **saved):
        config = sequential(entry("LSTM", **SHAPE, **HARD, **saved))
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            model = self.load(config, {"layer": LSTM_WEIGHTS})
        self.assert_predicts(model, X, lstm(X))

    def test_constrained_weights_stay_as_saved(self):
        saved = {"kernel_constraint": {"class_name": "MaxNorm", "config": {}}}
        config = sequential(entry("LSTM", **SHAPE, **HARD, **saved))
        model = self.load(config, {"layer": LSTM_WEIGHTS})
        self.assertAllClose(model.get_weights()[0], LSTM_WEIGHTS[0])

    def test_wrapped_gru(self):
        wrapper = entry("Bidirectional", **SHAPE, layer=entry("GRU", **HARD))
        model = self.load(sequential(wrapper), {"layer": GRU_WEIGHTS * 2})
        self.assert_predicts(model, X, np.hstack([gru(X), gru(X[:, ::-1])]))

    def test_hard_sigmoid_outside_gates(self):
        dense = entry("Dense", units=3, activation="hard_sigmoid")
        config = sequential(
            entry("TimeDistributed", **SHAPE, layer=dense),
            entry("Activation", "last", activation="hard_sigmoid"),
        )
        model = self.load(config, {"layer": [3 * np.eye(3), np.zeros(3)]})
        self.assert_predicts(model, X, hard_sigmoid(hard_sigmoid(3 * X)))

    def test_stateful_layer_keeps_its_batch_size(self):
        saved = {"batch_input_shape": [2, 4, 3], "stateful": True, **HARD}
        config = sequential(entry("LSTM", **saved))
        model = self.load(config, {"layer": LSTM_WEIGHTS})
        model(X)
        self.assertAllClose(model(X), lstm(np.hstack([X, X])), atol=1e-5)

    @parameterized.parameters(False, True)
    def test_json_and_weights(self, by_name):
        config = sequential(entry("LSTM", **SHAPE, **HARD))
        model = model_from_json(
            json.dumps({**config, "keras_version": "2.0.5"})
        )
        path = self.save(config, {"layer": LSTM_WEIGHTS})
        for _ in range(2):
            model.load_weights(path, by_name=by_name)
        self.assert_predicts(model, X, lstm(X))

    def test_weights_from_keras_3_are_not_scaled(self):
        model = models.Sequential([layers.Input((4, 3)), layers.LSTM(**HARD)])
        model.load_weights(self.save({}, {"layer": LSTM_WEIGHTS}, "3.8.0"))
        self.assertAllClose(model.get_weights()[0], LSTM_WEIGHTS[0])

    def decoder(self, layer):
        inputs = (start("x", 4, 3), start("h", 2), start("c", 2))
        return functional(*inputs, called(layer, "x", "h", "c"))

    def test_decoder_takes_its_states(self):
        config = self.decoder(entry("LSTM", **HARD))
        model = self.load(config, {"layer": LSTM_WEIGHTS})
        h, c = RNG.normal(size=(2, 2, 2)).astype("float32")
        self.assert_predicts(model, [X, h, c], lstm(X, h, c))

    def test_states_that_meant_something_else(self):
        cell = entry("StackedRNNCells", cells=[entry("LSTMCell", units=2)])
        with self.assertRaisesRegex(ValueError, "order changed"):
            self.load(self.decoder(entry("RNN", cell=cell)), {})
        config = self.decoder(entry("LSTM", units=2, stateful=True))
        with self.assertRaisesRegex(ValueError, "first batch only"):
            saving_api.load_model(self.save(config, {}, "2.2.4-tf"))

    def test_frozen_wrapper_freezes_its_layer(self):
        saved = {"layer": entry("GRU", **HARD), "trainable": False, **SHAPE}
        config = sequential(entry("Bidirectional", **saved))
        model = self.load(config, {"layer": GRU_WEIGHTS * 2})
        self.assertEqual(model.trainable_weights, [])

    @parameterized.parameters(False, True)
    def test_weights_follow_the_saved_order(self, is_nested):
        dense = {"units": 3, "use_bias": False}
        config = functional(
            start("x", 4, 3),
            called(entry("Dense", "b", **dense), "x"),
            called(entry("Dense", "a", **dense), "x"),
            called(entry("Subtract"), "a", "b"),
        )
        weights = {"b": [np.eye(3)], "a": [3 * np.eye(3)]}
        if is_nested:
            inner = called(config, "outer_x")
            config = functional(
                start("outer_x", 4, 3), inner, name="outer", call=1
            )
            weights = {"model": weights["b"] + weights["a"]}
        self.assert_predicts(self.load(config, weights), X, 2 * X)

    @parameterized.parameters("LSTM", "GRU")
    def test_cudnn_layer_becomes_a_plain_one(self, name):
        config = sequential(entry(f"CuDNN{name}", units=2, **SHAPE))
        model = model_from_json(
            json.dumps({**config, "keras_version": "2.2.4"})
        )
        plain = getattr(layers, name)(2, name="layer")
        self.assertEqual(model.layers[0].get_config(), plain.get_config())

    def test_custom_objects(self):
        class Own(layers.LSTM):
            pass

        dense = entry("Dense", units=3, use_bias=False, activation="negate")
        config = sequential(
            entry("TimeDistributed", "first", **SHAPE, layer=dense),
            entry("Own", time_major=False, **HARD),
        )
        weights = {"first": [np.eye(3)], "layer": LSTM_WEIGHTS}
        objects = {"Own": Own, "negate": ops.negative}
        model = self.load(config, weights, custom_objects=objects)
        self.assertIsInstance(model.layers[1], Own)
        self.assertAllClose(model(X), lstm(-X), atol=1e-5)

    @parameterized.parameters(
        (entry("LSTM", units=2, time_major=True), "'layer'.*time_major=True"),
        (entry("Mine"), "Unknown layer: 'Mine'.*custom_objects"),
        (entry("Lambda", function=["", None, None]), "arbitrary code"),
        ({"class_name": "LSTM"}, "damaged: it lacks 'config'"),
    )
    def test_unsupported_layer(self, layer, message):
        wrapper = entry("TimeDistributed", **SHAPE, layer=layer)
        with self.assertRaisesRegex(ValueError, message):
            self.load(sequential(wrapper), {})

    def test_graph_with_a_loop(self):
        config = functional(start("x", 3), called(entry("Add"), "x", "layer"))
        with self.assertRaisesRegex(ValueError, "damaged.*inputs of .'layer'"):
            self.load(config, {})

    def test_call_of_a_missing_layer(self):
        config = functional(start("x", 3), called(entry("Add"), "x", "gone"))
        with self.assertRaisesRegex(ValueError, "damaged: it lacks 'gone'"):
            self.load(config, {})

    def test_keras_1(self):
        with self.assertRaisesRegex(ValueError, "saved by Keras 1.2.2"):
            saving_api.load_model(self.save(sequential(), {}, "1.2.2"))
