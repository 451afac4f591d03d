"""Every way to copy a model keeps each layer's own mask propagation."""

import copy
import os
import pickle
import random
from unittest import mock

import h5py
import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import callbacks
from keras.src import layers as L
from keras.src import models
from keras.src import optimizers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.backend.common.recurrent.mask_propagation import KEY
from keras.src.models.cloning import clone_model
from keras.src.models.model import model_from_json
from keras.src.saving import object_registration
from keras.src.saving import saving_api
from keras.src.saving import serialization_lib

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
X[0, 2:] = X[1, 1] = 0
SHAPE = (None, 3, 2)
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def setting(is_on):
    return mock.patch.object(mask_propagation, "_enabled", is_on)


def rnn(units=2, **kwargs):
    # An unrolled layer needs no compiling.
    options = {"return_sequences": True, "unroll": True} | kwargs
    return L.SimpleRNN(units, **options)


class Holder(L.Layer):
    """Has a layer that its config names, and two that it does not."""

    def __init__(self, given, **kwargs):
        super().__init__(**kwargs)
        self.first, self.given, self.last = rnn(), given, rnn()

    def build(self, shape):
        for layer in (self.first, self.given, self.last):
            if not layer.built:
                layer.build(shape)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return self.last(self.given(self.first(x)))

    def get_config(self):
        given = serialization_lib.serialize_keras_object(self.given)
        return super().get_config() | {"given": given}

    @classmethod
    def from_config(cls, config):
        return cls(**serialization_lib.deserialize_keras_object(config))


class HolderModel(Holder, models.Model):
    pass


class Lazy(Holder):
    """Its own layers do not exist until it is built."""

    def __init__(self, given, **kwargs):
        L.Layer.__init__(self, **kwargs)
        self.given = given

    def build(self, shape):
        self.first, self.last = rnn(), rnn()
        super().build(shape)


def branches(left, right):
    x = L.Input(SHAPE[1:])
    return models.Model(x, L.Add()([left(x), right(x)]))


def chain(*layers):
    first = [L.Input(SHAPE[1:]), L.Masking()]
    return models.Sequential([*first, *layers, rnn(return_sequences=False)])


def draw_layer(choose, depth):
    """Returns a layer that keeps the shape of its input."""

    def inner():
        return draw_layer(choose, depth - 1)

    leaves = [
        rnn,
        lambda: L.Bidirectional(rnn(1)),
        lambda: L.TimeDistributed(L.Activation("tanh")),
    ]
    holders = [
        lambda: models.Sequential([L.Input(SHAPE[1:]), inner(), inner()]),
        lambda: branches(inner(), inner()),
        lambda: Holder(inner()),
        lambda: HolderModel(inner()),
        lambda: Lazy(inner()),
    ]
    return choose(holders if depth else leaves)()


def draw_model(seed):
    """Returns a model in which no layer passes its mask on."""
    choose = random.Random(seed).choice
    layers = [draw_layer(choose, depth) for depth in (choose([1, 2]), 0)]
    if seed % 3 == 0:
        return chain(*layers)
    if seed % 3 == 1:
        model = HolderModel(models.Sequential([L.Masking(), *layers]))
        model.build(SHAPE)
        return model
    x = L.Input(SHAPE[1:])
    return models.Model(x, rnn()(layers[1](layers[0](L.Masking()(x)))))


def passers(model):
    return [layer for layer in model._flatten_layers() if hasattr(layer, KEY)]


def values(model):
    return [layer.propagates_masks for layer in passers(model)]


class SavedMasksTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        classes = {c.__name__: c for c in (Holder, HolderModel, Lazy)}
        self.enterContext(object_registration.CustomObjectScope(classes))
        self.folder = self.get_temp_dir()

    def path(self, name):
        return os.path.join(self.folder, name)

    def copies(self, model, make):
        """Yields each copy, after the name of the way in which it was made."""
        for name in ("m.keras", "m.h5"):
            model.save(self.path(name))
            # The legacy format cannot build a subclassed model.
            if name == "m.keras" or not isinstance(model, Holder):
                yield name, saving_api.load_model(self.path(name))
        yield "deepcopy", copy.deepcopy(model)
        yield "pickle", pickle.loads(pickle.dumps(model))

        remade = {
            "clone": clone_model(model),
            "json": model_from_json(model.to_json()),
        }
        if not isinstance(model, Holder):
            remade["recursive clone"] = clone_model(model, recursive=True)
        for way, other in remade.items():
            other.set_weights(model.get_weights())
            yield way, other

        model.save_weights(self.path("m.weights.h5"))
        model.save_weights(self.path("s.weights.json"), max_shard_size=5e-8)
        for name in ("m.weights.h5", "s.weights.json", "m.keras", "m.h5"):
            other = make()
            other.load_weights(self.path(name))
            yield f"weights of {name}", other

    def assertCopiesAreTheSame(self, model, make):
        expected = model(X)
        for way, other in self.copies(model, make):
            self.assertEqual(values(other), values(model), way)
            self.assertAllClose(other(X), expected, atol=1e-5, msg=way)

    @parameterized.parameters(range(9 if config.backend() == "numpy" else 3))
    def test_any_model_with_any_layers_remembering(self, seed):
        model = draw_model(seed)
        layers = passers(model)
        for layer in random.Random(seed).sample(layers, len(layers) // 2 + 1):
            mask_propagation.remember(layer)
        self.assertCopiesAreTheSame(model, lambda: draw_model(seed))

    def test_weights_bring_the_setting_into_code_without_it(self):
        with setting(True):
            model = chain(rnn())
            model.save_weights(path := self.path("m.weights.h5"))
        other = chain(rnn())
        other.set_weights(model.get_weights())
        # This leaves a traced step behind, which passes no mask on.
        self.assertNotAllClose(other.predict(X, verbose=0), model(X))
        other.load_weights(path)
        self.assertAllClose(other.predict(X, verbose=0), model(X), atol=1e-5)

    @pytest.mark.requires_trainable_backend
    def test_a_callback_can_load_them_during_fit(self):
        with setting(True):
            model = chain(rnn())
        model.save_weights(path := self.path("m.weights.h5"))
        other = chain(rnn())
        is_slow_to_trace = config.backend() == "tensorflow"
        other.compile(optimizers.SGD(0.0), "mse", run_eagerly=is_slow_to_trace)
        load = callbacks.LambdaCallback(
            on_train_begin=lambda _: other.load_weights(path)
        )
        logs = other.fit(X, model(X), callbacks=[load], verbose=0).history
        self.assertAllClose(logs["loss"], [0], atol=1e-9)

    @parameterized.parameters(False, True)
    def test_orbax_weights_bring_the_setting(self, is_on):
        if config.backend() != "jax":
            self.skipTest("Orbax imports JAX, which takes seconds.")
        pytest.importorskip("orbax.checkpoint")

        def make():
            both = rnn(name="a"), rnn(name="b")
            first = L.Input(SHAPE[1:]), L.Masking()
            model = models.Sequential([*first, *both], name="m")
            model.compile("sgd")
            return model

        model = make()
        if is_on:
            mask_propagation.remember(model.get_layer("a"))
        saver = callbacks.OrbaxCheckpoint(
            path := self.path("orbax"), save_weights_only=True
        )
        saver.set_model(model)
        saver.on_epoch_end(0)
        saver.on_train_end()
        other = make()
        other.load_weights(path)
        self.assertEqual(values(other), [is_on, False])
        self.assertAllClose(other(X), model(X))

    def test_weights_with_no_record_change_no_layer(self):
        chain(rnn()).save_weights(path := self.path("m.weights.h5"))
        with h5py.File(path) as file:
            file.visit(lambda name: self.assertNotIn(KEY, file[name].attrs))
        for is_on in (False, True):
            with setting(is_on):
                model = chain(rnn())
            model.load_weights(path)
            self.assertEqual(values(model), [is_on, is_on])

    def test_legacy_weights_by_name(self):
        with setting(True):
            chain(rnn(name="kept")).save(path := self.path("m.h5"))
        other = chain(rnn(name="other"), rnn(name="kept"))
        other.load_weights(path, by_name=True)
        remembering = [x.name for x in passers(other) if x.propagates_masks]
        self.assertEqual(remembering, ["kept"])
