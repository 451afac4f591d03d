"""Lists the ops that a trace of a layer holds, at any depth."""

import collections

import numpy as np

import keras
from integration_tests.oracle.calls import BACKEND
from integration_tests.oracle.calls import framework
from integration_tests.oracle.calls import make_layer
from integration_tests.oracle.cases import SIZES


def count_ops(outcome, case, shape, trains):
    """`shape` is the batch size and the length. `None` leaves one open."""
    layer = make_layer(case)
    shape = (*shape, SIZES[case.size][2])
    trace = globals()[f"_trace_on_{BACKEND}"]
    ops = trace(layer, shape, case.mask != "unmasked", trains)
    outcome.values.update(collections.Counter(ops))


def _first(results):
    return keras.tree.flatten(results)[0]


def _trace_on_tensorflow(layer, shape, masked, trains):
    tf = framework

    def step(x, mask):
        if not trains:
            return layer(x, mask=mask)
        with tf.GradientTape() as tape:
            y = _first(layer(x, mask=mask, training=True))
        return tape.gradient(y, layer.trainable_weights)

    mask = tf.TensorSpec(shape[:2], "bool") if masked else None
    function = tf.function(step, autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec(shape), mask)
    graph = traced.graph.as_graph_def()
    inner = [node for f in graph.library.function for node in f.node_def]
    return [node.op for node in (*graph.node, *inner)]


def _trace_on_jax(layer, shape, masked, trains):
    jax = framework
    others = [v.value for v in layer.non_trainable_variables]

    def step(weights, x, mask):
        options = {"mask": mask, "training": trains}
        return _first(layer.stateless_call(weights, others, x, **options)).sum()

    weights = [v.value for v in layer.trainable_variables]
    mask = np.ones(shape[:2], bool) if masked else None
    traced = jax.make_jaxpr(jax.grad(step) if trains else step)
    return _primitives(traced(weights, np.ones(shape, "float32"), mask).jaxpr)


def _primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for value in framework.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from _primitives(value)
