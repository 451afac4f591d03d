from typing import Any

from keras.src import tree


def initial_output(states: Any, zeros: Any) -> Any:
    """What a masked first step outputs in the rolled loops of JAX and NumPy.

    That is the first state, of the last cell if they are stacked. A cell whose
    output is not one of its states gets `zeros`.
    """
    if not states:
        return zeros
    state = states[-1] if tree.is_nested(states[0]) else states[0]
    state = tree.flatten(state)[0]
    return state if state.shape == zeros.shape else zeros
