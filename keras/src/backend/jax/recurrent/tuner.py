import os
import re
from collections.abc import Callable
from typing import Any

import jax

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.tuner import Run
from keras.src.backend.common.recurrent.tuner import Tuner

_DETERMINISTIC = re.compile(
    r"--xla_gpu_(exclude_non)?deterministic_ops(=true|=1|\s|$)", re.IGNORECASE
)


class JaxTuner(Tuner):
    reference = "scan"

    def may_tune(self, call: RNNCall) -> bool:
        return not _DETERMINISTIC.search(os.environ.get("XLA_FLAGS", ""))

    def device(self, call: RNNCall) -> str:
        # A trace has no device yet, so it is tuned for the default one.
        if isinstance(call.inputs, jax.core.Tracer):
            default = jax.config.jax_default_device or jax.default_backend()
            platform = getattr(default, "platform", default)
        else:
            platform = next(iter(call.inputs.devices())).platform
        return f"{platform}:0"

    def prepare(
        self, run: Run, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        @jax.jit
        def compiled(mask: Tensor, operands: Any) -> Any:
            def forward(operands: Any) -> list[Tensor]:
                last, outputs, states = run(call.with_operands(mask, operands))
                return [
                    outputs if call.spec.return_sequences else last,
                    *states,
                ]

            if not training:
                return forward(operands)
            results, pullback = jax.vjp(forward, operands)
            return results + pullback(results)[0]

        return lambda: jax.block_until_ready(
            compiled(call.mask, call.operands())
        )
