"""The variables in which a stateful layer keeps its state between calls.

They are not weights, so they are neither counted nor saved. On JAX they are
among a layer's `variables`, as a seed generator's state is.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from keras.src import backend
from keras.src import tree
from keras.src.backend.common import in_stateless_scope

Variable = Any


def create(layer: Any, batch_size: int) -> Any:
    """Returns variables with the structure and values of the initial state."""
    values = layer.get_initial_state(batch_size)

    def variable(index: int, value: Any) -> Variable:
        def initializer(shape: Any, dtype: str) -> Any:
            state = tree.flatten(layer.get_initial_state(batch_size))[index]
            return backend.ops.cast(state, dtype)

        # `fit` builds a subclassed model in a stateless scope, where a variable
        # cannot be given a value yet.
        return backend.Variable(
            initializer if in_stateless_scope() else value,
            shape=value.shape,
            trainable=False,
            dtype=layer.variable_dtype,
            name="rnn_state",
        )

    flat = [variable(*pair) for pair in enumerate(tree.flatten(values))]
    return tree.pack_sequence_as(values, flat)


def carried_in(model: Any) -> list[Variable]:
    """Returns the states that are among the `variables` of `model`."""
    return [s for layer in _stateful(model) for s in layer._carried_states()]


def other_non_trainable_variables(model: Any) -> list[Variable]:
    states = set(map(id, carried_in(model)))
    return [v for v in model.non_trainable_variables if id(v) not in states]


def fix_batch_size(model: Any, input_signature: Any) -> None:
    """Gives the specs the states' batch size, which JAX cannot leave open."""
    for state in carried_in(model)[:1]:
        for spec in tree.flatten(input_signature):
            if spec is not None and spec.shape and spec.shape[0] is None:
                spec.shape = (state.shape[0], *spec.shape[1:])


@contextlib.contextmanager
def kept(model: Any) -> Iterator[None]:
    """Undoes what calls that only build or trace `model` do to its states."""
    before = {id(state): state.value for state in carried_in(model)}
    try:
        yield
    finally:
        for layer in _stateful(model):
            states = layer._carried_states()
            initial = tree.flatten(layer.get_initial_state(states[0].shape[0]))
            for state, value in zip(states, initial):
                state.assign(before.get(id(state), value))


def _stateful(model: Any) -> list[Any]:
    layers = model._flatten_layers()
    recurrent = [x for x in layers if hasattr(x, "_carried_states")]
    return [layer for layer in recurrent if layer._carried_states()]
