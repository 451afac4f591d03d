"""LSTM and GRU from their equations, in `float64`, one row at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "softsign": lambda x: x / (1 + np.abs(x)),
}


def reference_rnn(
    settings: dict[str, Any],
    weights: list[Array],
    x: Array,
    mask: Array,
    states: list[Array],
    starts_from_state: bool,
) -> tuple[Array, list[Array]]:
    """Returns all outputs and the final states, given a layer's config.

    Before the first valid step the output is the initial state if
    `starts_from_state`, and zero if not.
    """
    step = _lstm_step if len(states) == 2 else _gru_step
    if settings["go_backwards"]:
        x, mask = x[:, ::-1], mask[:, ::-1]
    outputs = np.zeros((*x.shape[:2], settings["units"]))
    final = [np.array(state, "float64") for state in states]
    for row in range(len(x)):
        state = [s[row] for s in final]
        output = state[0] * starts_from_state
        for t in range(x.shape[1]):
            if mask[row, t]:
                state = step(settings, weights, x[row, t], *state)
                output = state[0]
            if mask[row, t] or not settings["zero_output_for_mask"]:
                outputs[row, t] = output
        for whole, part in zip(final, state):
            whole[row] = part
    return outputs, final


def _logistic(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _lstm_step(
    settings: dict[str, Any], weights: list[Array], x: Array, h: Array, c: Array
) -> list[Array]:
    act = ACTIVATIONS[settings["activation"]]
    bias = weights[2] if settings["use_bias"] else 0
    i, f, g, o = (x @ weights[0] + h @ weights[1] + bias).reshape(4, -1)
    c = _logistic(f) * c + _logistic(i) * act(g)
    return [_logistic(o) * act(c), c]


def _gru_step(
    settings: dict[str, Any], weights: list[Array], x: Array, h: Array
) -> list[Array]:
    act = ACTIVATIONS[settings["activation"]]
    biases = np.zeros((2, weights[0].shape[1]))
    if settings["use_bias"]:
        biases[: weights[2].ndim] = weights[2]
    from_x = (x @ weights[0] + biases[0]).reshape(3, -1)
    from_h = (h @ weights[1] + biases[1]).reshape(3, -1)
    update, reset = _logistic(from_x[:2] + from_h[:2])
    if settings["reset_after"]:
        memory = reset * from_h[2]
    else:
        memory = (reset * h) @ weights[1][:, -len(h) :]
    return [update * h + (1 - update) * act(from_x[2] + memory)]
