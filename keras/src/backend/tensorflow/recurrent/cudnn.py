"""`CudnnRNNV3` with any mask, on NVIDIA's GPUs and on others that have it."""

import tensorflow as tf

from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.cudnn_op import CudnnOp
from keras.src.backend.tensorflow.recurrent.gradients import Passes
from keras.src.backend.tensorflow.recurrent.gradients import Tensors


def _read_steps(first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
    table = tf.concat([first[:, None], steps], axis=1)
    # One flat index keeps the gradient on the GPU. With `batch_dims` the host
    # would wait for it, and under op determinism `tf.gather_nd` uses the CPU.
    rows = tf.cumsum(tf.ones_like(index), 0, exclusive=True)
    row_length = tf.shape(table, index.dtype)[1]
    flat = tf.reshape(table, [-1, table.shape[2] or tf.shape(table)[2]])
    return tf.gather(flat, rows * row_length + index)


# On a GPU, TensorFlow keeps `int32` arithmetic in host memory.
_MASK_OPS = MaskOps(tf, _read_steps, index_dtype="int64")


class Cudnn(Implementation):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (tf.errors.OpError,)

    def accepts(self, spec: Spec) -> bool:
        return not spec.blockers

    def run(self, call: RNNCall) -> RNNResult:
        call = call.with_tensors().with_bias()
        if call.mask is not None:
            return run_masked(_MASK_OPS, call, self._run_padded)
        if call.spec.go_backwards:
            flipped = tf.reverse(call.inputs, [1])
            call = call._replace(inputs=flipped).with_spec(go_backwards=False)
        y, states = self._run_padded(call, None)
        last = states[0]
        return last, y if call.spec.return_sequences else last[:, None], states

    def _run_padded(
        self, call: RNNCall, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        op = CudnnOp(call)
        states = [tf.expand_dims(state, 1) for state in call.states]
        operands = [call.inputs, op.pack(call), *states]
        operands = [tf.cast(operand, op.dtype) for operand in operands]
        if internals.is_forward_mode(operands):
            call.spec.fall_back(limits.TRANSFORMED)
            _refuse_forward_mode_in_graph()
            results = op.loop(lengths, operands)
        elif call.inputs.shape[0] is None:
            results = _never_empty(self._place(op, call), lengths, operands)
        else:
            results = self._place(op, call)(lengths, operands)
        y, *states = (tf.cast(result, call.spec.dtype) for result in results)
        return y, [tf.squeeze(state, 1) for state in states]

    def _place(self, op: Passes, call: RNNCall) -> Passes:
        """Lets a subclass wrap `op`, for devices that have no such kernel."""
        return op


def _never_empty(op: Passes, lengths: Tensor, operands: Tensors) -> Tensors:
    """Runs `op`, with one row of zeros in place of an empty batch.

    The op rejects an empty batch, which a strategy may give to a replica. For
    any other batch, the padding and the slicing copy nothing.
    """
    x, weights, *states = operands
    rows = tf.shape(x)[0]
    missing = tf.maximum(1 - rows, 0)
    padding = [[0, missing], [0, 0], [0, 0]]
    x, *states = (
        tf.ensure_shape(tf.pad(t, padding), [None, *t.shape[1:]])
        for t in (x, *states)
    )
    if lengths is not None:
        lengths = tf.concat([lengths, tf.ones([missing], lengths.dtype)], 0)
    return [
        tf.ensure_shape(tf.slice(t, [0, 0, 0], [rows, -1, -1]), t.shape)
        for t in op(lengths, [x, weights, *states])
    ]


class OtherGpuKernel(Cudnn):
    """MIOpen, or what a plug-in such as Apple's registers for the same op."""

    name, description, runtime = "native", "the GPU's own RNN kernel", "fused"

    def accepts(self, spec: Spec) -> bool:
        codes = [blocker.code for blocker in spec.blockers]
        if codes not in (["amd_gpu"], ["not_nvidia"]):
            return False
        return spec.cell_type != "simple" and _has_other_kernel(spec)


def _has_other_kernel(spec: Spec) -> bool:
    build = tf.sysconfig.get_build_info()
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
