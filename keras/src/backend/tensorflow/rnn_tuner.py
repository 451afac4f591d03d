import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import forwardprop_util
from tensorflow.python.eager import record
from tensorflow.python.framework.config import is_op_determinism_enabled

from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.common.rnn_tuner import Implementation
from keras.src.backend.common.rnn_tuner import Tuner
from keras.src.backend.tensorflow import rnn
from keras.src.backend.tensorflow.cudnn_kernel import scoped_device
from keras.src.backend.tensorflow.rnn_loop import run_loop
from keras.src.backend.tensorflow.rnn_portable import Function
from keras.src.backend.tensorflow.rnn_portable import pullback


class _Compiled:
    """`function(mask, *tensors)` under XLA, with gradients under XLA too.

    A loop's saved steps cannot leave XLA, so each gradient repeats the loop.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.graph = _graph(function, jit_compile=True)
        self.gradient: _Compiled | None = None

    def __call__(self, mask: Tensor, *tensors: Tensor) -> Any:
        count = len(tensors)

        def first_order(mask: Tensor, *tensors: Tensor) -> Any:
            forward = functools.partial(self.function, mask)
            return pullback(forward, count)(*tensors)

        @tf.custom_gradient
        def run(*tensors: Tensor) -> Any:
            def gradient(*seeds: Tensor) -> Any:
                self.gradient = self.gradient or _Compiled(first_order)
                seeds = tuple(map(tf.convert_to_tensor, seeds))
                return self.gradient(mask, *tensors, *seeds)

            # Traced out here, since `function` may need a tape of its own.
            concrete = self.graph.get_concrete_function(mask, *tensors)
            with record.stop_recording():
                results = concrete(mask, *tensors)
                return [tf.stop_gradient(r) for r in results], gradient

        return run(*tensors)


def _graph(function: Function, jit_compile: bool = False) -> Any:
    return tf.function(
        function,
        autograph=False,
        jit_compile=jit_compile,
        reduce_retracing=True,
    )


# `sizes` keeps layers apart, so that retracing never makes theirs dynamic.
@functools.lru_cache(maxsize=128)
def _cached_loop(
    settings: RNNCall, sizes: tuple[int, ...], xla: bool
) -> Function:
    def function(mask: Tensor, *operands: Tensor) -> list[Tensor]:
        _, outputs, states = run_loop(settings.with_operands(mask, operands))
        return [outputs, *states]

    return _Compiled(function) if xla else _graph(function)


def _run(call: RNNCall, xla: bool) -> RNNResult:
    call = call.with_tensors().with_bias()
    if not xla and not tf.executing_eagerly():
        return run_loop(call)
    loop = _cached_loop(call.settings(), tuple(call.kernel.shape), xla)
    operands = map(tf.convert_to_tensor, call.operands())
    outputs, *states = loop(call.mask, *operands)
    return outputs[:, -1], outputs, states


class TFTuner(Tuner):
    errors = (*Tuner.errors, tf.errors.OpError)

    def kernels(self, masked: bool) -> dict[str, Implementation]:
        return {"cudnn": rnn.cudnn_kernel.run}

    def loops(self) -> dict[str, Implementation]:
        return {
            "loop": functools.partial(_run, xla=False),
            "xla_loop": functools.partial(_run, xla=True),
        }

    def may_tune(self, call: RNNCall) -> bool:
        operands = call.with_tensors().with_bias().operands()
        watched = [tf.convert_to_tensor(t) for t in operands]
        is_forward_mode = forwardprop_util.pack_tangents(watched)[1]
        return not (is_forward_mode or is_op_determinism_enabled())

    def device(self, inputs: Tensor) -> str:
        scoped = tf.DeviceSpec.from_string(scoped_device()).device_type
        has_gpu = tf.config.list_logical_devices("GPU")
        return f"{scoped or ('GPU' if has_gpu else 'CPU')}:0"

    def prepare(
        self, implementation: Implementation, call: RNNCall, training: bool
    ) -> Callable[[], Any]:
        def graph(mask: Tensor, *operands: Tensor) -> list[Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(operands if training else [])
                last, outputs, states = implementation(
                    call.with_operands(mask, operands)
                )
            results = [outputs if call.return_sequences else last, *states]
            if training:
                gradients = tape.gradient(results, operands, results)
                results += map(tf.convert_to_tensor, gradients)
            return results

        function = _graph(graph)
        concrete = function.get_concrete_function(call.mask, *call.operands())

        def run() -> Any:
            results = concrete(call.mask, *call.operands())
            # Reading the last result waits for the device.
            results[-1].numpy()
            return results

        return run


tuner = TFTuner()
