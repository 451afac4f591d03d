"""TensorFlow's private functions, which another version may lack."""

import importlib
from typing import Any

import tensorflow as tf

from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent.problem import Tensor

# Not empty if one is missing, and then nothing but the generic loop may run.
BLOCKERS: list[cudnn.Blocker] = []


def _find(module: str, name: str) -> Any:
    module = f"tensorflow.python.{module}"
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        message = f"TensorFlow {tf.__version__} has no {module}.{name}."
        fix = "Install a TensorFlow from 2.16 to 2.22."
        BLOCKERS.append(cudnn.environment_blocker("no_kernel", message, fix))
        return None


is_deterministic = _find("framework.config", "is_op_determinism_enabled")
could_possibly_record = _find("eager.record", "could_possibly_record")
eager_context = _find("eager.context", "context")
in_save_context = _find("saved_model.save_context", "in_save_context")
is_xla_graph = _find("ops.control_flow_util", "GraphOrParentsInXlaContext")
kernels_of = _find("framework.kernels", "get_registered_kernels_for_op")
stop_recording = _find("eager.record", "stop_recording")
_pack_tangents = _find("eager.forwardprop_util", "pack_tangents")


def is_forward_mode(tensors: list[Tensor]) -> bool:
    return bool(_pack_tangents(tensors)[1])
