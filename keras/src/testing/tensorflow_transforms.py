"""Ways in which a TensorFlow program may call a function of one tensor."""

from collections.abc import Callable
from typing import Any

from keras.src.utils.module_utils import tensorflow as tf

Function = Callable[..., Any]


def gradient(function: Function, x: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(function(x) ** 2)
    return tape.gradient(loss, x)


def second_order(function: Function, x: Any) -> Any:
    return gradient(lambda x: gradient(function, x), x)


def forward_mode(function: Function, x: Any) -> Any:
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = function(x)
    return accumulator.jvp(y)


def vectorized(function: Function, x: Any) -> Any:
    return tf.vectorized_map(function, tf.stack([x, -x]))


def two_backward_passes(function: Function, x: Any) -> Any:
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(x)
    return [tape.gradient(y, x, seed) for seed in (y, tf.ones_like(y))]


def jacobian(function: Function, x: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.jacobian(y, x)


def graph(function: Function) -> Any:
    return tf.function(function, autograph=False)
