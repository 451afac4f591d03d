"""Carries state through JAX's pure functions."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from keras.src.backend.common import get_stateless_scope

Step = Callable[[Any, Any], Any]


def with_rnn_states(make_function: Callable[..., Step]) -> Callable[..., Step]:
    """Makes a trainer's steps read and write the stateful layers' variables.

    The trainer takes other variables away from their layers for a whole epoch.
    States have to stay, because a callback may reset them after any batch
    through its own reference to the layer.
    """

    @functools.wraps(make_function)
    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Step:
        # The backend is imported before the layers are.
        from keras.src.layers.rnn import state_variables

        step = make_function(model, *args, **kwargs)
        ids = set(map(id, state_variables.carried_in(model)))
        return functools.partial(_run, step, model, ids) if ids else step

    return wrapper


def _run(
    step: Step, model: Any, ids: set[int], state: Any, iterator: Any
) -> Any:
    # Freezing a layer moves the states in this list, and needs no new function.
    variables = model.non_trainable_variables
    states = {i: v for i, v in enumerate(variables) if id(v) in ids}

    values = list(state[1])
    # The step destroys its arguments, and the user may hold these arrays.
    copies = _copy([variable.value for variable in states.values()])
    for index, copy in zip(states, copies):
        values[index] = copy
    outputs, state = step((state[0], values, *state[2:]), iterator)

    values = list(state[1])
    for index, variable in states.items():
        variable.assign(values[index])
        # `state_sync` skips this, so it cannot undo a reset that comes first.
        values[index] = None
    return outputs, (state[0], values, *state[2:])


@jax.jit
def _copy(arrays: list[Any]) -> list[Any]:
    return [array.copy() for array in arrays]


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `jax.checkpoint(function)`, which may also assign to variables.

    A value can leave the transform only as a result. So what is assigned in a
    stateless scope is returned, and assigned again outside.
    """
    plain = jax.checkpoint(function)

    @functools.wraps(plain)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope = get_stateless_scope()
        if scope is None:
            return plain(*args, **kwargs)
        before = dict(scope.state_mapping)

        def with_updates(*args: Any, **kwargs: Any) -> Any:
            outputs = function(*args, **kwargs)
            after = scope.state_mapping.items()
            return outputs, {k: v for k, v in after if v is not before.get(k)}

        outputs, updates = jax.checkpoint(with_updates)(*args, **kwargs)
        scope.state_mapping.update(updates)
        return outputs

    return wrapper
