"""Decides what a graph holds beside cuDNN, so that it also runs on a CPU."""

import tensorflow as tf

from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.by_device import Branched
from keras.src.backend.tensorflow.recurrent.by_device import SwappedIn
from keras.src.backend.tensorflow.recurrent.cudnn import Cudnn
from keras.src.backend.tensorflow.recurrent.gradients import Passes

KERNEL_DEVICE = "GPU"


class CudnnByDevice(Cudnn):
    def is_worthwhile(self, spec: Spec) -> bool:
        # On a CPU, the generic loop trains faster than the one beside cuDNN.
        return spec.stock_calls_backend or not _non_gpu_scope()

    def _place(self, op: Passes, call: RNNCall) -> Passes:
        if tf.executing_eagerly() or in_symbolic_scope():
            return op
        if call.spec.requires_cudnn:
            if device := _non_gpu_scope():
                call.spec.fall_back(limits.device_blocker(device.lower()))
            return op
        if _is_in_input_pipeline() and _will_run_beside_gpu():
            # tf.data runs on the CPU every op that can run there, so a branch
            # would pick the loop. The bare op has to go to the GPU.
            return op
        call.spec.ran("cudnn_or_loop")
        if call.spec.stock_has_kernel or internals.could_possibly_record():
            return Branched(KERNEL_DEVICE, op)
        # Keras 3.16 traces this call as a loop, which tools such as tf2onnx can
        # convert. They cannot read a branch.
        return SwappedIn(KERNEL_DEVICE, op)


def _non_gpu_scope() -> str | None:
    """Such as `"CPU"`, if a `tf.device` scope outside the graph names that."""
    scope = internals.eager_context().device_name
    device = tf.DeviceSpec.from_string(scope).device_type
    return None if device == KERNEL_DEVICE else device


def _is_in_input_pipeline() -> bool:
    """Whether tf.data will run this graph. It names each after its method."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        if graph.name.startswith("Dataset_"):
            return True
        graph = graph.outer_graph
    return False


def _will_run_beside_gpu() -> bool:
    """A graph that is being saved may run on any machine."""
    if _non_gpu_scope() or internals.in_save_context():
        return False
    return bool(tf.config.list_logical_devices(KERNEL_DEVICE))
