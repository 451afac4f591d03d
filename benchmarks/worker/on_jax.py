"""Jitted calls on JAX. Everything is an argument, so nothing is folded."""

from collections.abc import Callable
from typing import Any

import jax

VERSION = jax.__version__
ERRORS = (jax.errors.JaxRuntimeError,)
wait = jax.block_until_ready


def gpu_name() -> str | None:
    device = jax.devices()[0]
    return None if device.platform == "cpu" else device.device_kind


def layer_call(
    layer: Any, training: bool, inputs: Any, upstream: Any, mask: Any
) -> Callable[[], list]:
    weights = [variable.value for variable in layer.trainable_variables]
    state = [variable.value for variable in layer.non_trainable_variables]

    @jax.jit
    def step(inputs: Any, weights: list, upstream: Any, mask: Any) -> list:
        def forward(inputs: Any, weights: list) -> Any:
            return layer.stateless_call(
                weights, state, inputs, mask=mask, training=training
            )[0]

        if not training:
            return [forward(inputs, weights)]
        outputs, backward = jax.vjp(forward, inputs, weights)
        return [outputs, *jax.tree.leaves(backward(upstream))]

    return lambda: step(inputs, weights, upstream, mask)
