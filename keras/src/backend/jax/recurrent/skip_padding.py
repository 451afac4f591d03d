import jax

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.problem import GATES
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.jax.recurrent import devices
from keras.src.backend.jax.recurrent import loop

# Below these, the bookkeeping and the longer compilation are not paid back.
MIN_BATCH, MIN_STEPS, MIN_STEP_PRODUCTS = 16, 16, 2**20


class SkipPadding(Implementation):
    name, description = "lanes", "a loop that skips padding"

    def unsupported(self, spec: Spec) -> list[Blocker]:
        blockers = cudnn.dtype_blockers(spec.dtype, ("float32", "float64"))
        # A GPU would wait for the host to read the number of turns.
        if spec.context.device != "cpu":
            blockers.append(cudnn.device_blocker(spec.context.device))
        # Moving rows between lanes would gather a sharded batch.
        elif jax.device_count() > 1 and not devices.in_shard_map():
            blockers.append(cudnn.device_blocker("a mesh of CPUs"))
        if not (spec.masked and loop.beats_generic_loop(spec)):
            message = "It takes a mask, fixed sizes and Keras's activations."
            blockers.append(cudnn.input_blocker("mask", message, "Use a scan."))
        return blockers

    def is_worthwhile(self, spec: Spec) -> bool:
        # Eager calls tend to change shape, and so to compile again and again.
        if spec.context.valid_share is not None:
            return False
        batch, inputs = spec.batch or 0, (spec.features or 0) + spec.units
        products = batch * inputs * spec.units * GATES[spec.cell_type]
        is_large = batch >= MIN_BATCH and products >= MIN_STEP_PRODUCTS
        return is_large and (spec.steps or 0) >= MIN_STEPS

    def run(self, call: RNNCall) -> RNNResult:
        from keras.src.backend.jax.recurrent import lanes

        return loop.run_compiled(lanes.run, call)
