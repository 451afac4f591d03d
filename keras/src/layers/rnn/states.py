from collections.abc import Callable
from typing import Any

from keras.src import backend
from keras.src import tree


def map_states(function: Callable[[Any], Any], states: Any) -> Any:
    """Does what `tree.map_structure` does, but faster for a flat list."""
    if type(states) is list:
        is_tensor, variable = backend.ops.is_tensor, backend.Variable
        if all([is_tensor(x) or isinstance(x, variable) for x in states]):
            return [function(state) for state in states]
    return tree.map_structure(function, states)
