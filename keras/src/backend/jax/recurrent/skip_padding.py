import jax

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import GATES
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import lanes
from keras.src.backend.jax.recurrent import loop

# On a smaller call, skipping steps saves less than planning the skips costs.
MIN_BATCH, MIN_STEPS, MIN_STEP_PRODUCTS = 16, 16, 2**18


class SkipPadding(Implementation):
    """Only autotuning picks this: converters cannot read its trace."""

    name, description = "lanes", "a loop that skips padding"
    needs_autotuning = True

    def accepts(self, spec: Spec) -> bool:
        # A GPU would wait for the host to read the number of turns, and moving
        # rows between lanes would gather a batch that is split over devices.
        is_one_cpu = spec.device == "cpu" and (
            jax.device_count() == 1 or devices.in_shard_map()
        )
        is_wide = spec.dtype in ("float32", "float64")
        return (
            is_one_cpu and is_wide and spec.masked and loop.is_cacheable(spec)
        )

    def is_worthwhile(self, spec: Spec) -> bool:
        batch, inputs = spec.batch or 0, (spec.features or 0) + spec.units
        products = batch * inputs * spec.units * GATES[spec.cell_type]
        is_large = batch >= MIN_BATCH and products >= MIN_STEP_PRODUCTS
        # Eager calls tend to change shape, and each shape is compiled anew.
        is_staged = spec.is_staged
        return is_staged and is_large and (spec.steps or 0) >= MIN_STEPS

    def run(self, call: RNNCall) -> RNNResult:
        return loop.run_compiled(lanes.run, call)
