"""Gives a pair of hand-written passes the gradients that TensorFlow wants."""

import weakref
from collections.abc import Callable
from collections.abc import Hashable
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals

Tensors = Sequence[Tensor]
Function = Callable[..., Tensors]


class Passes:
    """A forward and a backward pass, and a loop that gives the same results.

    Each takes a `key`, which is a mask or the rows' lengths and has no
    gradient, and the `operands`, which have.
    """

    # The dtypes of the tensors that `forward` saves for `backward`. The first
    # such tensor is never a scalar.
    saved_dtypes: tuple[str, ...] = ()
    # Whether `backward` overwrites them.
    overwrites_saved = False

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

    def repeatable_backward(self, key: Tensor, *tensors: Tensors) -> Tensors:
        """`backward`, if it may run any number of times for one `forward`."""
        return self.backward(key, *tensors)

    def __call__(self, key: Tensor, operands: Tensors) -> Tensors:
        """The results. Gradients above the first order come from the loop."""
        count, backward = len(operands), _BackwardPasses(self)

        def gradient(inputs: Tensors, seeds: Tensors, outputs: Tensors) -> Any:
            # The second gradient is traced later, in a graph that can read
            # this one's tensors but not the forward graph's. So copy them.
            copy, *both = tf.nest.map_structure(
                lambda x: x if x is None else tf.identity(x),
                [key, *inputs, *seeds],
            )

            def on_loop(key: Tensor, both: Tensors) -> Tensors:
                loop = partial(self.loop, key)
                return pullback(loop, both[:count], both[count:])

            found = _with_gradient(
                lambda x: backward(copy, x[:count], x[count:], outputs),
                lambda x, seeds, _: pullback(partial(on_loop, copy), x, seeds),
                both,
            )
            _keep_if_vectorized(found, on_loop, copy, len(both))
            return found

        forward, saved = partial(self.forward, key), len(self.saved_dtypes)
        results = _with_gradient(forward, gradient, operands, saved)
        _keep_if_vectorized(results, self, key, count)
        # An explainer that replaces each op's gradient cannot see into ours,
        # and would give zeros. It has no rule for this op, and so it raises.
        return [tf.ensure_shape(result, result.shape) for result in results]


class _BackwardPasses:
    """The backward passes of one forward pass. Usually there is just one."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.graph = passes, tf.compat.v1.get_default_graph()
        self.op_count = len(self.graph.get_operations())
        self.is_first, self.is_overwritten = True, False

    def __call__(self, key: Tensor, *tensors: Tensors) -> Tensors:
        operands, seeds, outputs = tensors
        is_first, self.is_first = self.is_first, False
        if self.is_overwritten:
            outputs = self.passes.forward(key, operands)
        elif is_first and not self._may_run_again():
            self.is_overwritten = self.passes.overwrites_saved
        else:
            return self.passes.repeatable_backward(key, *tensors)
        return self.passes.backward(key, operands, seeds, outputs)

    def _may_run_again(self) -> bool:
        """Whether ops that are made now may run twice for one forward pass."""
        # The gradient of a function, a branch or a loop's body is a graph of
        # its own. TensorFlow traces it once, however often it runs.
        if tf.compat.v1.get_default_graph() is not self.graph:
            return True
        # A Jacobian traces one row in this graph, after such an op, and then
        # repeats it for each row.
        newer = self.graph.get_operations()[self.op_count :]
        return any(op.type == "PlaceholderWithDefault" for op in newer)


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
            results = list(function(inputs))
            # Integers have no gradient, and may have to stay in host memory.
            outputs = [
                x if x.dtype.is_integer else tf.stop_gradient(x)
                for x in results
            ]

        def backward(*seeds: Tensor) -> Tensors:
            dense = [tf.convert_to_tensor(seed) for seed in seeds]
            return gradient(inputs, dense, outputs)

        # Vectorizing a loaded model drops `backward`. The gradient then comes
        # from the ops themselves, and through `outputs` it would be zero.
        return results[: len(results) - saved], _owned_by_graph(backward)

    return run(*inputs)


def _keep_if_vectorized(
    results: Tensors, function: Function, key: Tensor, count: int
) -> None:
    """`tf.vectorized_map` drops a custom gradient, which would then be zero.

    `results` come from `_with_gradient`, and equal `function(key, inputs)` for
    its `count` inputs.
    """
    if tf.executing_eagerly():
        return

    def convert(op: Any) -> list[Any]:
        outputs, inputs = op.inputs[:-count], op.inputs[-count:]
        keys = None if key is None else op.pfor.convert(key)

        def row_by_row(tensors: Tensors) -> Tensors:
            def row(i: Tensor) -> Tensors:
                pairs = zip(tensors, inputs)
                own = [t[i] if x.is_stacked else t for t, x in pairs]
                return function(None if keys is None else keys[i], own)

            rows = tf.range(op.pfor.loop_len_vector[0])
            dtypes = [output.t.dtype for output in outputs]
            return tf.map_fn(row, rows, fn_output_signature=dtypes)

        found = _with_gradient(
            lambda _: [output.t for output in outputs],
            lambda tensors, seeds, _: pullback(row_by_row, tensors, seeds),
            [x.t for x in inputs],
        )
        return [*(x._replace(t=t) for x, t in zip(outputs, found)), *inputs]

    results[0].op.pfor_converter = convert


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
