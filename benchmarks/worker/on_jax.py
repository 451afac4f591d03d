"""Calls on JAX. Arrays are passed as arguments, so XLA precomputes nothing."""

from collections.abc import Callable
from typing import Any

import jax

from benchmarks.cases import Case

VERSION = jax.__version__
# Stock Keras raises a `TypeError` for a stateful GRU in half precision.
ERRORS = (jax.errors.JaxRuntimeError, TypeError)
wait = jax.block_until_ready


def gpu_name() -> str | None:
    device = jax.devices()[0]
    return None if device.platform == "cpu" else device.device_kind


def layer_step(layer: Any, case: Case) -> Callable[..., list]:
    weights = [variable.value for variable in layer.trainable_variables]
    state = [variable.value for variable in layer.non_trainable_variables]

    def step(
        weights: list, state: list, inputs: Any, upstream: Any, mask: Any
    ) -> tuple[list, list]:
        def forward(inputs: Any, weights: list) -> Any:
            return layer.stateless_call(
                weights, state, inputs, mask=mask, training=case.training
            )

        if not case.training:
            outputs, updated = forward(inputs, weights)
            return [outputs], updated
        outputs, pull, updated = jax.vjp(forward, inputs, weights, has_aux=True)
        return [outputs, *jax.tree.leaves(pull(upstream))], updated

    if case.call == "eager" and not case.training:
        return lambda inputs, _, mask: [layer(inputs, mask=mask)]
    run = step if case.call == "eager" else jax.jit(step)

    def call(*tensors: Any) -> list:
        results, state[:] = run(weights, state, *tensors)
        return results

    return call
