"""Calls on TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import keras
from benchmarks.cases import Case

VERSION = tf.__version__
ERRORS = (tf.errors.OpError,)
_GPUS = tf.config.get_visible_devices("GPU")


def gpu_name() -> str | None:
    if not _GPUS:
        return None
    details = tf.config.experimental.get_device_details(_GPUS[0])
    return details.get("device_name", "GPU")


def wait(results: Any) -> None:
    if _GPUS:
        tf.test.experimental.sync_devices()


def layer_step(layer: Any, case: Case) -> Callable[..., list]:
    weights = [weight.value for weight in layer.trainable_weights]

    def step(inputs: Any, upstream: Any, mask: Any) -> list:
        if not case.training:
            return [layer(inputs, mask=mask, training=False)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, mask=mask, training=True)
        gradients = tape.gradient(outputs, [inputs, *weights], upstream)
        return [outputs] + [tf.convert_to_tensor(g) for g in gradients]

    if case.call == "eager":
        return step
    model = keras.Sequential([layer])
    model.compile()
    function = tf.function(step, jit_compile=model.jit_compile)
    if case.call == "default":
        return function
    time = [None] if case.returns == "sequences" else []
    mask = (
        None if case.mask == "unmasked" else tf.TensorSpec([None, None], "bool")
    )
    # Traced at the first call, as the other ways to call are.
    trace = functools.cache(
        lambda: function.get_concrete_function(
            tf.TensorSpec([None, None, case.shape.features], case.dtype),
            tf.TensorSpec([None, *time, case.shape.units], case.dtype),
            mask,
        )
    )
    return lambda *tensors: trace()(*tensors)
