"""Stateful layers keep their state in a trainer, as they do in eager calls."""

import importlib.util
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from absl.testing import parameterized

import keras
from keras.src import callbacks
from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import optimizers
from keras.src import testing
from keras.src import tree
from keras.src.backend import config

X = np.random.default_rng(0).normal(size=(8, 2, 2)).astype("float32")
Y = np.random.default_rng(1).normal(size=(8, 2)).astype("float32")
BATCHES = list(zip(np.split(X, 4), np.split(Y, 4)))
IN_ORDER = {"batch_size": 2, "verbose": 0}
# TensorFlow takes seconds to trace a training step.
QUICKLY = {"run_eagerly": config.backend() == "tensorflow"}
jax_only = pytest.mark.skipif(config.backend() != "jax", reason="JAX only")


def lstm(**kwargs):
    return L.LSTM(2, stateful=True, **kwargs)


def chain(*layers):
    model = models.Sequential([L.Input((2, 2), batch_size=2), *layers])
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.weights])
    return model


def states_in(model):
    layers = model._flatten_layers()
    return tree.flatten([x.states for x in layers if isinstance(x, L.RNN)])


def reset(model):
    for state in states_in(model):
        state.assign(np.zeros(state.shape))


def eagerly(model, reset_after=None):
    """Calls the model on each batch, from zero state, and resets it again."""
    reset(model)
    outputs = []
    for index, (x, _) in enumerate(BATCHES):
        outputs.append(ops.convert_to_numpy(ops.cast(model(x), "float32")))
        if index == reset_after:
            reset(model)
    reset(model)
    return np.concatenate(outputs)


def error(outputs):
    return np.mean((outputs - Y) ** 2)


class Subclassed(models.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        cells = [L.LSTMCell(2), L.SimpleRNNCell(2)]
        self.cells = L.RNN(cells, stateful=True, unroll=True)

    def call(self, x):
        return self.cells(x)


class OwnStep(models.Sequential):
    """Its step knows only the lists of variables, and `stateless_call`."""

    def train_step(self, state, data):
        import jax

        weights, others, slots, metrics = state

        def loss_fn(weights):
            y, new_others = self.stateless_call(weights, others, data[0])
            return ops.mean((y - data[1]) ** 2), new_others

        grads, others = jax.grad(loss_fn, has_aux=True)(weights)
        weights, slots = self.optimizer.stateless_apply(slots, grads, weights)
        return {}, (weights, others, slots, metrics)


def every_kind():
    both = {"stateful": True, "return_sequences": True}
    return chain(
        L.GRU(2, **both),
        L.SimpleRNN(2, trainable=False, **both),
        models.Sequential([L.Bidirectional(L.LSTM(1, **both))]),
        L.RNN(L.GRUCell(2), **both),
        L.Reshape((2, 2, 1)),
        L.ConvLSTM1D(1, 1, **both),
        L.Reshape((2, 2)),
        L.RNN([L.LSTMCell(3), L.GRUCell(2)], stateful=True),
    )


def rematerialized():
    with keras.RematScope("full"):
        return chain(lstm())


class EveryBackendTest(testing.TestCase):
    @pytest.mark.requires_trainable_backend
    def test_fit_builds_a_subclassed_model_with_nested_states(self):
        model = Subclassed()
        model.compile(optimizers.SGD(0.0), "mse", **QUICKLY)
        logs = model.fit(X, Y, shuffle=False, **IN_ORDER).history
        self.assertAllClose(logs["loss"], [error(eagerly(model))], atol=1e-5)

    def test_states_are_not_weights_and_are_not_saved(self):
        def contents(stateful):
            model = chain(L.LSTM(2, stateful=stateful))
            model.compile("sgd")
            path = os.path.join(self.get_temp_dir(), f"{stateful}.weights.h5")
            model.save_weights(path)
            names = []
            with h5py.File(path) as file:
                file.visit(names.append)
            in_checkpoint = len(tree.flatten(model.get_state_tree()))
            return names, model.count_params(), in_checkpoint

        self.assertEqual(contents(True), contents(False))


@jax_only
class JAXTest(testing.TestCase):
    def test_every_kind_of_layer(self):
        model = every_kind()
        states = states_in(model)
        expected = np.concatenate([model(X[:2]), model(X[2:4])])
        expected_states = [state.numpy() for state in states]
        reset(model)
        self.assertAllClose(model.predict(X[:4], **IN_ORDER), expected)
        for state, value in zip(states, expected_states):
            self.assertAllClose(state, value)

    @parameterized.named_parameters(
        ("default", lambda: chain(lstm()), {}),
        ("three_steps", lambda: chain(lstm()), {"steps_per_execution": 3}),
        ("eager", lambda: chain(lstm(unroll=True)), {"run_eagerly": True}),
        ("mixed", lambda: chain(lstm(dtype="mixed_float16")), {}),
    )
    def test_every_method(self, make, options):
        model = make()
        model.compile(optimizers.SGD(0.0), "mse", **options)
        expected = eagerly(model)
        close = {"atol": 2e-3}
        self.assertNotAllClose(expected, eagerly(model, 1), atol=2e-2)

        self.assertAllClose(model.predict(X, **IN_ORDER), expected, **close)
        model.layers[0].reset_states()
        loss = model.evaluate(X, Y, **IN_ORDER)
        self.assertAllClose(loss, error(expected), **close)
        # Validation goes on from where training stopped.
        reset(model)
        rest = {"validation_data": (X[4:], Y[4:]), "shuffle": False}
        logs = model.fit(X[:4], Y[:4], **rest, **IN_ORDER).history
        halves = np.mean((expected - Y).reshape(2, -1) ** 2, axis=1)
        self.assertAllClose(logs["loss"] + logs["val_loss"], halves, **close)

        if "steps_per_execution" not in options:
            reset(model)
            model.train_on_batch(*BATCHES[0])
            model.test_on_batch(*BATCHES[1])
            model.predict_on_batch(X[4:6])
            self.assertAllClose(model(X[6:]), expected[6:], **close)

    def test_training_is_that_of_a_loop_that_passes_the_state_on(self):
        import jax

        plain = L.LSTM(2, return_state=True)
        plain.build((2, 2, 2))
        weights, states = chain(lstm()).get_weights(), [Y[:2] * 0] * 2

        def loss(weights, states, x, y):
            others = plain.non_trainable_variables
            outputs, _ = plain.stateless_call(weights, others, x, states)
            return ops.mean((outputs[0] - y) ** 2), list(outputs[1:])

        step = jax.jit(jax.grad(loss, has_aux=True))
        for batch in BATCHES:
            grads, states = step(weights, states, *batch)
            weights = [w - 0.5 * grad for w, grad in zip(weights, grads)]

        own_step = OwnStep(chain(lstm()).layers)
        for model in (chain(lstm()), own_step, rematerialized()):
            model.compile(optimizers.SGD(0.5), "mse")
            model.fit(X, Y, shuffle=False, **IN_ORDER)
            for actual, expected in zip(model.get_weights(), weights):
                self.assertAllClose(actual, expected, atol=1e-5)

    def test_callbacks_reset_the_state(self):
        model = chain(layer := lstm())
        model.compile(optimizers.SGD(0.0), "mse")
        whole, halves = error(eagerly(model)), error(eagerly(model, 1))

        class ThroughModel(callbacks.Callback):
            def on_batch_end(self, batch, logs):
                if batch % 2:
                    self.model.layers[0].reset_states()

        class ThroughLayer(callbacks.Callback):
            def on_batch_end(self, batch, logs):
                if batch % 2:
                    layer.reset_states()
                self.model  # This makes the trainer write its variables back.

        each_epoch = callbacks.LambdaCallback(
            on_epoch_end=lambda *_: layer.reset_states()
        )
        for callback, loss in (
            (each_epoch, whole),
            (ThroughModel(), halves),
            (ThroughLayer(), halves),
        ):
            options = {"epochs": 2, "shuffle": False, "callbacks": [callback]}
            logs = model.fit(X, Y, **options, **IN_ORDER).history
            self.assertAllClose(logs["loss"], [loss, loss], atol=1e-5)

    def test_an_array_that_was_assigned_survives_a_step(self):
        model = chain(layer := lstm())
        start = ops.array(Y[:2])
        results = []
        for run in (model, model.predict_on_batch):
            for state in layer.states:
                state.assign(start)
            results.append(run(X[:2]))
        self.assertAllClose(*results)
        self.assertAllClose(start, Y[:2])

    def test_freezing_between_calls(self):
        model = chain(lstm())
        expected = eagerly(model)
        model.predict(X[:4], **IN_ORDER)
        model.trainable = False
        self.assertAllClose(model.predict(X[4:], **IN_ORDER), expected[4:])

    def test_an_exported_model_keeps_its_state(self):
        tf = pytest.importorskip("tensorflow")
        model = chain(lstm())
        expected = eagerly(model)
        model.export(path := self.get_temp_dir(), verbose=False)
        served = tf.saved_model.load(path)
        outputs = [served.serve(x) for x, _ in BATCHES]
        self.assertAllClose(np.concatenate(outputs), expected)

    def test_nnx_and_data_parallelism(self):
        # Both have to be chosen before JAX and Keras are imported.
        variables = {
            "KERAS_NNX_ENABLED": str(bool(importlib.util.find_spec("flax"))),
            "JAX_PLATFORMS": "cpu",
            "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        }
        command = [sys.executable, "-P", __file__]
        subprocess.run(command, env=os.environ | variables, check=True)


def on_two_devices():
    # Under NNX, `predict` builds a model with a real call.
    model = Subclassed()
    outputs = model.predict(X, **IN_ORDER)
    np.testing.assert_allclose(outputs, eagerly(model), atol=1e-5)

    distribution = keras.distribution.DataParallel()
    np.testing.assert_equal(distribution.device_mesh.shape, (2,))
    with distribution.scope():
        model = chain(lstm(unroll=True))
        model.compile(optimizers.SGD(0.0), "mse")
        logs = model.fit(X, Y, shuffle=False, **IN_ORDER).history
        expected = error(eagerly(model))
        np.testing.assert_allclose(logs["loss"], [expected], atol=1e-5)


if __name__ == "__main__":
    on_two_devices()
