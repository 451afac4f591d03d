from collections.abc import Callable
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.tensorflow.recurrent import internals

Function = Callable[..., Sequence[Tensor]]


def pullback(function: Function, count: int) -> Function:
    """Returns `(*inputs, *output gradients) -> input gradients`.

    `function` takes `count` inputs, and is run again.
    """

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        # Copies, so that a tensor which is passed twice gets two gradients.
        inputs = [tf.identity(tensor) for tensor in tensors[:count]]
        seeds = list(tensors[count:])
        if tf.executing_eagerly():
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                outputs = list(function(*inputs))
            gradients = tape.gradient(outputs, inputs, seeds)
        else:
            # A tape would record nothing while forward mode derives a graph.
            outputs = list(function(*inputs))
            gradients = tf.gradients(
                outputs, inputs, seeds, unconnected_gradients="zero"
            )
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    return run


def with_gradient(
    function: Function, gradient: Function, saved: int = 0
) -> Function:
    """Runs `function` unseen by any tape, and keeps its last `saved` outputs.

    `gradient` takes the inputs and the other outputs' gradients. If any are
    kept, all the outputs come before those, as a list.
    """

    @tf.custom_gradient
    def run(*inputs: Tensor) -> Any:
        # A tape that saw a function's call would differentiate that instead.
        with internals.stop_recording():
            outputs = [tf.stop_gradient(x) for x in function(*inputs)]

        def backward(*seeds: Tensor) -> Sequence[Tensor]:
            kept = [outputs] if saved else []
            return gradient(*kept, *inputs, *map(tf.convert_to_tensor, seeds))

        return outputs[: len(outputs) - saved], backward

    return run
