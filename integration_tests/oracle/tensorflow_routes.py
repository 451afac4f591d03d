"""Each way in which a TensorFlow program reaches cuDNN, on a simulated GPU.

Usage: tensorflow_routes.py OUT.json

It writes each route's result, and how often the kernel ran in each pass. It
needs a process of its own, because it splits the CPU into two devices.
"""

import contextlib
import functools
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import keras
from keras.src import testing

IS_PATCHED = hasattr(keras.utils, "explain_cudnn")
X = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("float32")
Y = np.ones((4, 2), "float32")
graph = functools.partial(tf.function, autograph=False)


def find_simulator():
    """Stock Keras borrows the simulator from this checkout."""
    if not IS_PATCHED:
        sys.modules["keras.src.backend.tensorflow.recurrent"] = mock.Mock()
        mirror = Path(__file__).parents[2] / "keras/src/testing"
        testing.__path__.append(str(mirror))
    from keras.src.testing.gpu_test_case import simulated_gpu

    return simulated_gpu


def make_model():
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.LSTM(2)])
    random = np.random.default_rng(1)
    model.set_weights([random.normal(size=w.shape) for w in model.weights])
    return model


def step(function, x=X):
    x = tf.convert_to_tensor(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(function(x) ** 2)
    return tape.gradient(loss, x)


def traced_step(wrap):
    """A step whose forward pass goes through `wrap(model, x)`."""
    return lambda model: graph(lambda: step(functools.partial(wrap, model)))()


def batches():
    return tf.data.Dataset.from_tensor_slices(X).batch(2, drop_remainder=True)


def trainer(model, **options):
    model.compile("sgd", "mse", **options)
    model.fit(X, Y, batch_size=2, shuffle=False, verbose=0)
    loss = model.evaluate(X, Y, batch_size=2, verbose=0)
    return model.predict(X, batch_size=2, verbose=0) + loss


def fit_under(strategy):
    with strategy.scope():
        model = make_model()
        model.compile("sgd", "mse", jit_compile=False)
    model.fit(X, Y, batch_size=2, shuffle=False, verbose=0)
    return model.get_weights()[0]


def dataset_loop(function):
    @tf.function
    def run():
        total = tf.zeros((2, 3, 2))
        for batch in batches():
            total += step(function, batch)
        return total

    return run()


def traced_earlier(model):
    return graph(lambda x: model(x)).get_concrete_function(X[:2])


def while_loop(model, x):
    def body(i, y):
        return i + 1, y + model(x)

    return tf.while_loop(lambda i, _: i < 2, body, (0, tf.zeros((4, 2))))[1]


def with_options(**options):
    """A step and a prediction, with these options of Grappler's."""

    def run(model):
        set_options = tf.config.optimizer.set_experimental_options
        predict = graph(lambda x: model(x)).get_concrete_function(X)
        with contextlib.ExitStack() as stack:
            stack.callback(set_options, {k: not v for k, v in options.items()})
            set_options(options)
            return graph(lambda: step(model))()[:, 0] + predict(tf.constant(X))

    return run


def reloaded(model):
    path = Path(sys.argv[1]).with_suffix(".saved")
    model.export(str(path), verbose=False)
    return tf.saved_model.load(path)


def reduce_with(loaded):
    total = tf.zeros((2, 2))
    return batches().reduce(total, lambda total, x: total + loaded.serve(x))


def jacobian_of(loaded):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.serve(x)
    return tape.jacobian(y, x)


def refused_by_xla(model):
    """Stock Keras raises here, and so has no result."""
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        return graph(lambda: step(model), jit_compile=True)()
    return []


ROUTES = {
    "eager": step,
    "tf.function": traced_step(lambda model, x: model(x)),
    "tape around tf.function": lambda model: step(graph(model)),
    "nested functions": traced_step(lambda model, x: graph(graph(model))(x)),
    "trainer": trainer,
    "trainer, eager": lambda model: trainer(model, run_eagerly=True),
    "trainer, two steps at once": lambda model: trainer(
        model, steps_per_execution=2, jit_compile=False
    ),
    "trainer, asked for XLA": lambda model: trainer(model, jit_compile=True),
    "MirroredStrategy": lambda _: fit_under(
        tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    ),
    "OneDeviceStrategy": lambda _: fit_under(
        tf.distribute.OneDeviceStrategy("CPU:1")
    ),
    "for batch in dataset": dataset_loop,
    "for batch in dataset, traced earlier": lambda model: dataset_loop(
        traced_earlier(model)
    ),
    "dataset.reduce": lambda model: batches().reduce(
        tf.zeros((2, 3, 2)), lambda total, x: total + step(model, x)
    ),
    "dataset.map": lambda model: list(batches().map(lambda x: step(model, x))),
    "tf.while_loop": traced_step(while_loop),
    "tf.cond": traced_step(
        lambda model, x: tf.cond(
            tf.random.uniform(()) < 2, lambda: model(x), lambda: x[:, 0]
        )
    ),
    "tf.map_fn": traced_step(
        lambda model, x: tf.map_fn(model, tf.stack([x, -x]))
    ),
    "tf.vectorized_map": lambda model: tf.vectorized_map(
        lambda x: step(model, x), tf.stack([X, -X])
    ),
    "tf.recompute_grad": traced_step(
        lambda model, x: tf.recompute_grad(lambda x: model(x))(x)
    ),
    "no Grappler": with_options(disable_meta_optimizer=True),
    "no selector": with_options(implementation_selector=False),
    "no inlining or folding": with_options(
        function_optimization=False, constant_folding=False
    ),
    "pinned to the host": with_options(pin_to_host_optimization=True),
    "SavedModel": lambda model: reduce_with(reloaded(model)),
    "SavedModel, Jacobian": lambda model: jacobian_of(reloaded(model)),
    "XLA": refused_by_xla,
}


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(cpu, halves)
    found, simulated_gpu = {"is_patched": IS_PATCHED}, find_simulator()
    for name, route in ROUTES.items():
        with simulated_gpu() as log:
            result = np.array(route(make_model())).tolist()
        found[name] = {"runs": [log.forward, log.backward], "result": result}
    Path(sys.argv[1]).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
