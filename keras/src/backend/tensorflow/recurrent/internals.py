"""Every name that the fast paths use and that TensorFlow is free to change."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras.src.backend.common.recurrent.private_api import PrivateApi
from keras.src.backend.common.recurrent.spec import Tensor

api = PrivateApi(
    f"TensorFlow {tf.__version__}", "Install a TensorFlow from 2.16 to 2.22."
)


def _find(path: str, trial: Callable[[Any], Any] = lambda f: f()) -> Any:
    """No trial may run an op: that would fix the list of devices too early."""
    return api.find(f"tensorflow.python.{path}", trial)


could_possibly_record = _find("eager.record.could_possibly_record")
eager_context = _find(
    "eager.context.context", lambda f: (f().device_name, f().op_callbacks)
)
encode = _find("saved_model.nested_structure_coder.encode_structure", callable)
in_save_context = _find("saved_model.save_context.in_save_context")
is_deterministic = _find("framework.config.is_op_determinism_enabled")
is_xla_graph = _find(
    "ops.control_flow_util.GraphOrParentsInXlaContext", lambda f: f(tf.Graph())
)
kernels_of = _find(
    "framework.kernels.get_registered_kernels_for_op",
    lambda f: f("NoOp").kernel,
)
stop_recording = _find("eager.record.stop_recording", lambda f: f().__enter__)
vectorize_as_loop = _find("ops.parallel_for.pfor._fallback_converter", callable)
write_atomically = _find("lib.io.file_io.atomic_write_string_to_file", callable)
write_fingerprint = _find(
    "saved_model.fingerprinting_utils.write_fingerprint", callable
)
SavedModel = api.find("tensorflow.core.protobuf.saved_model_pb2.SavedModel")
_pack_tangents = _find("eager.forwardprop_util.pack_tangents", lambda f: f([]))


def is_forward_mode(tensors: list[Tensor]) -> bool:
    return bool(_pack_tangents(tensors)[1])
