"""Calls on TensorFlow, in a graph without XLA."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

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


def layer_call(
    layer: Any, training: bool, inputs: Any, upstream: Any, mask: Any
) -> Callable[[], list]:
    weights = [weight.value for weight in layer.trainable_weights]

    @tf.function(jit_compile=False)
    def step(inputs: Any, upstream: Any, mask: Any) -> list:
        if not training:
            return [layer(inputs, mask=mask, training=False)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, mask=mask, training=True)
        gradients = tape.gradient(outputs, [inputs, *weights], upstream)
        return [outputs] + [tf.convert_to_tensor(g) for g in gradients]

    return lambda: step(inputs, upstream, mask)
