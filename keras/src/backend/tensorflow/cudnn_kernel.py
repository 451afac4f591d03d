import tensorflow as tf
from tensorflow.python.saved_model import save_context

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.masking_kernel import MaskingKernel
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult
from keras.src.backend.common.rnn_call import Tensor


class TFCudnnKernel(MaskingKernel):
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

    def is_exporting(self, inputs: Tensor) -> bool:
        return save_context.in_save_context() or super().is_exporting(inputs)

    def runs_despite(self, codes: set[str], inputs: Tensor) -> bool:
        return codes == {"amd_gpu"}

    def run_padded(self, call: RNNCall, lengths: Tensor | None) -> RNNResult:
        return call.run(self.rnn, lengths=lengths)

    def read_steps(self, first: Tensor, steps: Tensor, index: Tensor) -> Tensor:
        table = tf.concat([first[:, None], steps], axis=1)
        return tf.gather(table, index, batch_dims=1)
