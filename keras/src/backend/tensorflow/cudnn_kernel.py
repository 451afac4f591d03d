import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import control_flow_util
from tensorflow.python.saved_model import save_context

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.masking_kernel import MaskingKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor
from keras.src.backend.tensorflow import rnn_placement


def is_in_xla() -> bool:
    if tf.executing_eagerly():
        return False
    graph = tf.compat.v1.get_default_graph()
    return control_flow_util.GraphOrParentsInXlaContext(graph)


def scoped_device() -> str:
    """The device that `tf.device` asks for here, or `""`."""
    if tf.executing_eagerly():
        return context.context().device_name
    return tf.constant(0.0).device


def _with_width(tensor: Tensor, width: int) -> Tensor:
    """The loop beside the kernel needs this size, if a graph left it open."""
    if tensor.shape[-1] is not None:
        return tensor
    return tf.ensure_shape(tensor, (*tensor.shape[:-1], width))


class TFCudnnKernel(MaskingKernel):
    framework = tf
    # On a GPU, TensorFlow keeps `int32` arithmetic in host memory.
    index_dtype = "int64"
    input_conditions = ("is on the GPU", "is not compiled by XLA")

    def machine_blockers(self) -> list[Blocker]:
        build = tf.sysconfig.get_build_info()
        is_cuda, is_rocm = build["is_cuda_build"], build["is_rocm_build"]
        if self.rnn._is_gpu_available():
            if is_cuda:
                return []
            return [cudnn.foreign_gpu_blocker("TensorFlow", is_rocm)]
        blockers = [cudnn.no_gpu_blocker("TensorFlow")]
        if not is_cuda:
            message = f"TensorFlow {tf.__version__} was built without CUDA."
            fix = "Install tensorflow[and-cuda]."
            blockers.append(cudnn.environment_blocker("no_cuda", message, fix))
        return blockers

    def input_blockers(self, inputs: Tensor, mask: Tensor) -> list[Blocker]:
        blockers = []
        if is_in_xla():
            message = "XLA is compiling this call, and has no cuDNN RNN op."
            fix = "Pass jit_compile=False."
            blockers.append(cudnn.input_blocker("xla", message, fix))
        # A SavedModel can hold both implementations.
        format = get_export_format()
        if format and format != "tf_saved_model":
            blockers.append(cudnn.export_blocker(format))
        if self.rnn._is_gpu_available():
            blockers += filter(
                None, [rnn_placement.device_blocker(scoped_device())]
            )
        return blockers

    def is_exporting(self, inputs: Tensor) -> bool:
        return save_context.in_save_context() or super().is_exporting(inputs)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        return codes == {"amd_gpu"}

    def run_padded(self, call: RNNCall, lengths: Tensor | None) -> RNNResult:
        if lengths is not None:
            lengths = tf.cast(lengths, "int32")
        units = call.recurrent_kernel.shape[0]
        call = call._replace(
            inputs=_with_width(call.inputs, call.kernel.shape[0]),
            states=[_with_width(state, units) for state in call.states],
        )
        return call.run(self.rnn, lengths=lengths)

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        table = tf.concat([first[:, None], steps], axis=1)
        return tf.gather(table, index, batch_dims=1)
