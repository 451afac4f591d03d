import functools
import os
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import numpy as jnp

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.common.rnn_cell_math import CellMath
from keras.src.backend.common.rnn_tuner import Implementation
from keras.src.backend.common.rnn_tuner import Tuner
from keras.src.backend.jax import rnn

_DETERMINISTIC = re.compile(
    r"--xla_gpu_(exclude_non)?deterministic_ops(=true|=1|\s|$)", re.IGNORECASE
)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _scan(
    settings: RNNCall, hoist: bool, unroll: int, mask: Tensor, operands: Any
) -> RNNResult:
    call = settings.with_operands(mask, operands)
    cell = CellMath(call, jnp.split, jnp.concatenate)
    steps = call.inputs.swapaxes(0, 1)
    valid = None if mask is None else mask.T[..., None]
    if valid is not None:
        steps = jnp.where(valid, steps, 0)

    def step(states: Any, scanned: Any) -> tuple[Any, Tensor]:
        x, is_valid = scanned
        new = cell.step(x if hoist else cell.project(x), states)
        if is_valid is not None:
            new = [jnp.where(is_valid, *pair) for pair in zip(new, states)]
        return new, new[0] if call.return_sequences else None

    scanned = (cell.project(steps) if hoist else steps, valid)
    if call.go_backwards:
        scanned = jax.tree.map(lambda x: x[::-1], scanned)
    states, outputs = jax.lax.scan(step, call.states, scanned, unroll=unroll)
    if outputs is None:
        outputs = states[0][None]
    if valid is not None and call.zero_output_for_mask:
        valid = valid[::-1] if call.go_backwards else valid
        outputs = jnp.where(valid[-len(outputs) :], outputs, 0)
    return outputs[-1], outputs.swapaxes(0, 1), states


def _scan_with(hoist: bool, unroll: int) -> Implementation:
    def run(call: RNNCall) -> RNNResult:
        operands = call.with_tensors().operands()
        return _scan(call.settings(), hoist, unroll, call.mask, operands)

    return run


class JaxTuner(Tuner):
    def kernels(self, masked: bool) -> dict[str, Implementation]:
        return {"cudnn": rnn.cudnn_kernel.run}

    def loops(self) -> dict[str, Implementation]:
        return {
            "scan": _scan_with(hoist=False, unroll=1),
            "hoisted": _scan_with(hoist=True, unroll=1),
            "unrolled": _scan_with(hoist=False, unroll=4),
        }

    def may_tune(self, call: RNNCall) -> bool:
        return not _DETERMINISTIC.search(os.environ.get("XLA_FLAGS", ""))

    def device(self, inputs: Tensor) -> str:
        # A trace has no device yet, so it is tuned for the default one.
        if isinstance(inputs, jax.core.Tracer):
            default = jax.config.jax_default_device or jax.default_backend()
            platform = getattr(default, "platform", default)
        else:
            platform = next(iter(inputs.devices())).platform
        return f"{platform}:0"

    def prepare(
        self, implementation: Implementation, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        @jax.jit
        def compiled(mask: Tensor, operands: Any) -> Any:
            def forward(operands: Any) -> list[Tensor]:
                last, outputs, states = implementation(
                    call.with_operands(mask, operands)
                )
                return [outputs if call.return_sequences else last, *states]

            if not training:
                return forward(operands)
            results, pullback = jax.vjp(forward, operands)
            return results + pullback(results)[0]

        return lambda: jax.block_until_ready(
            compiled(call.mask, call.operands())
        )


tuner = JaxTuner()
