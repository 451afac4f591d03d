"""`CudnnRNNV3` with any mask, on NVIDIA's GPUs and on others that have it."""

import tensorflow as tf

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.cudnn_op import CudnnOp
from keras.src.backend.tensorflow.recurrent.gradients import Passes


def _read_steps(first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
    table = tf.concat([first[:, None], steps], axis=1)
    return tf.gather(table, index, batch_dims=1)


# On a GPU, TensorFlow keeps `int32` arithmetic in host memory.
_MASK_OPS = MaskOps(tf, _read_steps, index_dtype="int64")


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (tf.errors.OpError,)

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return [*spec.vetoes, *limits.of_tensorflow(spec)]

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors().with_bias()
        if call.mask is not None:
            return run_masked(_MASK_OPS, call, self._run_padded)
        if call.go_backwards:
            flipped = tf.reverse(call.inputs, [1])
            call = call._replace(inputs=flipped, go_backwards=False)
        shape = tf.shape(call.inputs)
        y, states = self._run_padded(call, tf.fill(shape[:1], shape[1]))
        last = states[0]
        return last, y if call.return_sequences else last[:, None], states

    def _run_padded(
        self, call: RNNCall, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        op, lengths = CudnnOp(call), tf.cast(lengths, "int32")
        states = [tf.expand_dims(state, 1) for state in call.states]
        operands = [call.inputs, op.pack(call), *states]
        operands = [tf.cast(operand, op.dtype) for operand in operands]
        if internals.is_forward_mode(operands):
            call.outcome.fall_back(limits.TRANSFORMED)
            _refuse_forward_mode_in_graph()
            results = op.loop(lengths, operands)
        else:
            results = self._place(op, call.outcome)(lengths, operands)
        y, *states = (tf.cast(result, call.dtype) for result in results)
        return y, [tf.squeeze(state, 1) for state in states]

    def _place(self, op: Passes, outcome: Outcome) -> Passes:
        return op


class OtherGpuKernel(Cudnn):
    """MIOpen, or what a plug-in such as Apple's registers for the same op."""

    name, description, runtime = "native", "the GPU's own RNN kernel", "fused"
    tuning_key = "cudnn"

    def accepts(self, spec: Spec) -> bool:
        if not spec.context.has_gpu or spec.cell_type == "simple":
            return False
        is_ruled_out = any(b.kind == "config" for b in spec.vetoes)
        if is_ruled_out or limits.of_tensorflow(spec):
            return False
        return _has_other_kernel(spec)


def _has_other_kernel(spec: Spec) -> bool:
    build = tf.sysconfig.get_build_info()
    if build["is_cuda_build"]:
        return False
    dtype = "float32" if spec.dtype == "bfloat16" else spec.dtype
    return build["is_rocm_build"] or any(
        kernel.device_type == "GPU"
        and all(
            tf.as_dtype(dtype).as_datatype_enum
            in limit.allowed_values.list.type
            for limit in kernel.constraint
        )
        for kernel in internals.kernels_of("CudnnRNNV3").kernel
    )


def _refuse_forward_mode_in_graph() -> None:
    if not tf.executing_eagerly():
        raise ValueError(
            "Neither cuDNN nor tf.while_loop supports a ForwardAccumulator "
            "that is opened inside a tf.function. Open it outside, or pass "
            "use_cudnn=False and unroll=True to the layer."
        )
