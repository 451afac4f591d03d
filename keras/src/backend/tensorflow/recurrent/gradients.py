"""Gives a pair of hand-written passes the gradients that TensorFlow wants."""

import weakref
from collections.abc import Callable
from collections.abc import Hashable
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.tensorflow.recurrent import internals

Tensors = Sequence[Tensor]
Function = Callable[..., Tensors]


class Passes:
    """A forward and a backward pass, and a loop that gives the same results.

    Each takes a `key`, which is a mask or the rows' lengths and has no
    gradient, and the `operands`, which have.
    """

    # The dtypes of the tensors that `forward` saves for `backward`. The first
    # such tensor is never empty, which shows that `forward` has run.
    saved_dtypes: tuple[str, ...] = ()

    def identity(self) -> Any:
        """Is equal for two objects that would trace the same ops."""
        return (type(self), *vars(self).values())

    def loop(self, key: Tensor, operands: Tensors) -> Tensors:
        raise NotImplementedError

    def loop_backward(
        self, key: Tensor, operands: Tensors, seeds: Tensors
    ) -> Tensors:
        return pullback(partial(self.loop, key), operands, seeds)

    def forward(self, key: Tensor, operands: Tensors) -> Tensors:
        """The results, and then what it saves."""
        raise NotImplementedError

    def backward(
        self, key: Tensor, operands: Tensors, seeds: Tensors, outputs: Tensors
    ) -> Tensors:
        """The operands' gradients. `outputs` are what `forward` gave."""
        raise NotImplementedError

    def __call__(self, key: Tensor, operands: Tensors) -> Tensors:
        """The results. Gradients above the first order come from the loop."""
        count = len(operands)

        def gradient(inputs: Tensors, seeds: Tensors, outputs: Tensors) -> Any:
            # The second gradient is traced later, in a graph that can read
            # this one's tensors but not the forward graph's. So copy them.
            copy, *both = tf.nest.map_structure(
                lambda x: x if x is None else tf.identity(x),
                [key, *inputs, *seeds],
            )

            def on_loop(both: Tensors) -> Tensors:
                loop = partial(self.loop, copy)
                return pullback(loop, both[:count], both[count:])

            return _with_gradient(
                lambda x: self.backward(copy, x[:count], x[count:], outputs),
                lambda both, seeds, _: pullback(on_loop, both, seeds),
                both,
            )

        forward, saved = partial(self.forward, key), len(self.saved_dtypes)
        results = _with_gradient(forward, gradient, operands, saved)
        # An explainer that replaces each op's gradient cannot see into ours,
        # and would give zeros. It has no rule for this op, and so it raises.
        return [tf.ensure_shape(result, result.shape) for result in results]


def trace(function: Function, *arguments: Any, **options: Any) -> Any:
    """Traces without calling, which avoids TensorFlow's retracing warning."""
    return tf.function(
        lambda *arguments: function(*arguments), autograph=False, **options
    ).get_concrete_function(*arguments)


def once_per_graph(key: Hashable, tensors: Any, make: Callable[[], Any]) -> Any:
    """Lets equal calls in one `tf.function` share the functions they trace."""
    if not tf.inside_function():
        return make()
    graph = tf.compat.v1.get_default_graph()
    while graph.outer_graph.building_function:
        graph = graph.outer_graph
    signature = [
        None if x is None else tf.TensorSpec(x.shape, x.dtype)
        for x in tf.nest.flatten(tensors)
    ]
    # Kept on the graph, the functions are freed with it.
    made = graph._keras_traces = getattr(graph, "_keras_traces", {})
    key = (key, *signature)
    if key not in made:
        made[key] = make()
    return made[key]


def pullback(function: Function, inputs: Tensors, seeds: Tensors) -> Tensors:
    """Runs `function(inputs)`, and gives the inputs' gradients."""
    # Copies, so that a tensor which is passed twice gets two gradients.
    inputs, seeds = [tf.identity(x) for x in inputs], list(seeds)
    if tf.executing_eagerly():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = list(function(inputs))
        found = tape.gradient(outputs, inputs, seeds)
    else:
        # This uses no tape, since tapes are paused while forward mode traces.
        outputs = list(function(inputs))
        found = tf.gradients(
            outputs,
            inputs,
            seeds,
            stop_gradients=inputs,
            unconnected_gradients="zero",
        )
    return [tf.convert_to_tensor(gradient) for gradient in found]


def _with_gradient(
    function: Function, gradient: Function, inputs: Tensors, saved: int = 0
) -> Tensors:
    @tf.custom_gradient
    def run(*inputs: Tensor) -> Any:
        # If a tape recorded these ops, it would bypass the custom gradient.
        with internals.stop_recording():
            outputs = [tf.stop_gradient(x) for x in function(inputs)]

        def backward(*seeds: Tensor) -> Tensors:
            dense = [tf.convert_to_tensor(seed) for seed in seeds]
            return gradient(inputs, dense, outputs)

        return outputs[: len(outputs) - saved], _owned_by_graph(backward)

    return run(*inputs)


def _owned_by_graph(function: Function) -> Function:
    """A weak reference to `function`, which the graph keeps alive.

    TensorFlow never frees a traced gradient, and so would never free the model.
    """
    if not tf.inside_function():
        return function
    graph, proxy = tf.compat.v1.get_default_graph(), weakref.proxy(function)
    while graph.building_function:
        graph._keras_gradients = [
            *getattr(graph, "_keras_gradients", ()),
            function,
        ]
        graph = graph.outer_graph
    return lambda *seeds: proxy(*seeds)
