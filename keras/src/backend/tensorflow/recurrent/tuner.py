from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.tuner import Run
from keras.src.backend.common.recurrent.tuner import Tuner
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.gradients import Tensors
from keras.src.backend.tensorflow.recurrent.gradients import trace


class TensorFlowTuner(Tuner):
    errors = (*Tuner.errors, tf.errors.OpError)

    def may_tune(self, call: RNNCall) -> bool:
        is_debugged = internals.eager_context().op_callbacks
        if is_debugged or internals.is_deterministic():
            return False
        operands = call.with_tensors().with_bias().operands()
        tensors = [tf.convert_to_tensor(x) for x in operands]
        return not internals.is_forward_mode(tensors)

    def device(self, call: RNNCall) -> str:
        device = call.spec.device
        has_gpu = tf.config.list_logical_devices("GPU")
        return f"{(device or ('gpu' if has_gpu else 'cpu')).upper()}:0"

    def prepare(
        self, run: Run, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        def graph(mask: Tensor, operands: Tensors) -> Tensors:
            def forward() -> list[Tensor]:
                last, outputs, states = run(call.with_operands(mask, operands))
                return [
                    outputs if call.spec.return_sequences else last,
                    *states,
                ]

            # Under any tape, a loop would spend time on saving its steps.
            if not training:
                return forward()
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(operands)
                results = forward()
            gradients = tape.gradient(results, operands, results)
            results += map(tf.convert_to_tensor, gradients)
            return results

        arguments = (call.mask, call.operands())
        concrete = trace(graph, *arguments)

        def run_to_end() -> Tensors:
            results = concrete(*arguments)
            # Reading the last result waits for the device.
            results[-1].numpy()
            return results

        return run_to_end
