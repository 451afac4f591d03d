import tensorflow as tf

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent import placement
from keras.src.backend.tensorflow.recurrent.cudnn import OtherGpuKernel
from keras.src.backend.tensorflow.recurrent.graph_loop import GraphLoop
from keras.src.backend.tensorflow.recurrent.packed_loop import PackedLoop
from keras.src.backend.tensorflow.recurrent.placement import CudnnByDevice
from keras.src.backend.tensorflow.recurrent.tuner import TensorFlowTuner
from keras.src.backend.tensorflow.recurrent.xla_loop import XlaLoop


class TensorFlowTable(Table):
    implementations = (
        CudnnByDevice(),
        OtherGpuKernel(),
        XlaLoop(),
        PackedLoop(),
        GraphLoop(),
    )
    tuner = TensorFlowTuner()

    def locate(self, spec: Spec, inputs: Tensor, mask: Tensor) -> Spec:
        has_gpu = backend.rnn._is_gpu_available()
        spec = spec._replace(
            device=None if has_gpu else "cpu",
            has_gpu=has_gpu,
            export=get_export_format(),
            # `fit` and `predict` trace their steps.
            is_staged=True,
        )
        if inputs is None or internals.api.blockers:
            return spec
        if tf.executing_eagerly():
            scope = internals.eager_context().device_name
            spec = spec._replace(is_staged=False)
        else:
            # The probe leaves an op in the graph, and only a GPU needs it.
            scope = tf.constant(0.0).device if has_gpu else ""
            is_saved = internals.in_save_context() and "tf_saved_model"
            spec = spec._replace(
                xla=internals.is_xla_graph(tf.compat.v1.get_default_graph()),
                export=spec.export or is_saved or None,
            )
        if device := scope and tf.DeviceSpec.from_string(scope).device_type:
            is_gpu = has_gpu and device == placement.KERNEL_DEVICE
            device = "gpu" if is_gpu else device.lower()
        return spec._replace(
            device=device or spec.device,
            # `tf.debugging.enable_check_numerics` installs such a callback.
            intercepted=bool(internals.eager_context().op_callbacks),
            may_need_gradients=internals.could_possibly_record(),
        )

    def input_blockers(self, spec: Spec) -> list[Blocker]:
        return limits.of_tensorflow(spec)

    def private_api_blockers(self) -> list[Blocker]:
        return internals.api.blockers
