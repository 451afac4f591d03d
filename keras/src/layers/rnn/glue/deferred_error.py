"""Holds an error back during shape inference, without losing it."""

from keras.src.backend import config
from keras.src.backend.common import in_symbolic_scope
from keras.src.utils.module_utils import jax
from keras.src.utils.module_utils import tensorflow as tf


def raise_when_run(error: Exception) -> None:
    """Raises `error`, unless shapes are only being inferred.

    A user's `tf.function` or `jax.jit` may keep the trace that it makes during
    shape inference, and run it later. So that trace gets an op that raises.
    """

    def fail() -> None:
        raise error

    if not in_symbolic_scope():
        fail()
    elif config.backend() == "tensorflow":
        tf.py_function(fail, [], [])
    elif config.backend() == "jax":
        jax.debug.callback(fail)
