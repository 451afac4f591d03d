from typing import Any

from keras.src import tree


def initial_output(states: Any, zeros: Any) -> Any:
    """What the rolled loops of JAX and NumPy output for a masked first step.

    They output the first state. For stacked cells, that is the first state of
    the last cell. If its shape is not the output's, this returns `zeros`.
    """
    if not states:
        return zeros
    state = states[-1] if tree.is_nested(states[0]) else states[0]
    state = tree.flatten(state)[0]
    return state if state.shape == zeros.shape else zeros
