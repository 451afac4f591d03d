import tensorflow as tf

from keras.src import backend
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent import placement
from keras.src.backend.tensorflow.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.tensorflow.recurrent.graph_loop import GraphLoop
from keras.src.backend.tensorflow.recurrent.graph_loop import XlaLoop
from keras.src.backend.tensorflow.recurrent.packed_loop import PackedLoop
from keras.src.backend.tensorflow.recurrent.placement import CudnnByDevice
from keras.src.backend.tensorflow.recurrent.tuner import TensorFlowTuner


class TensorFlowTable(Table):
    implementations = (
        CudnnByDevice(),
        OtherGpuKernel(),
        XlaLoop(),
        PackedLoop(),
        GraphLoop(),
    )
    tuner = TensorFlowTuner()

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        has_gpu, export = backend.rnn._is_gpu_available(), get_export_format()
        if inputs is None or internals.BLOCKERS:
            return Context(None if has_gpu else "cpu", has_gpu, export=export)
        if tf.executing_eagerly():
            scope, xla = internals.eager_context().device_name, False
        else:
            scope = tf.constant(0.0).device
            xla = internals.is_xla_graph(tf.compat.v1.get_default_graph())
            if internals.in_save_context():
                export = export or "tf_saved_model"
        device = scope and tf.DeviceSpec.from_string(scope).device_type
        if has_gpu and device == placement.KERNEL_DEVICE:
            device = "gpu"
        device = device.lower() if device else None if has_gpu else "cpu"
        return Context(
            device,
            has_gpu,
            xla=xla,
            export=export,
            may_need_gradients=internals.could_possibly_record(),
        )
