"""What each backend's cuDNN kernel refuses, known without importing it."""

from collections.abc import Callable

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.problem import Spec

FLOATS = ("bfloat16", "float16", "float32", "float64")
TRANSFORMED = cudnn.input_blocker(
    "transform",
    "The call is under vmap, forward mode or another transform.",
    "Use plain tensors and reverse-mode gradients.",
)
XLA = cudnn.input_blocker(
    "xla",
    "XLA is compiling this call, and has no cuDNN RNN op.",
    "Pass jit_compile=False.",
)


def empty_blockers(spec: Spec) -> list[Blocker]:
    if not spec.is_empty:
        return []
    shape = (spec.batch, spec.steps, spec.features)
    message = f"The input is empty: its shape is {shape}."
    fix = "Pass at least one row and one step."
    return [cudnn.input_blocker("empty_input", message, fix)]


def _of_any_gpu_kernel(spec: Spec) -> list[Blocker]:
    blockers, context = empty_blockers(spec), spec.context
    if context.has_gpu and context.device not in ("gpu", None):
        blockers.append(cudnn.device_blocker(context.device))
    return [*blockers, TRANSFORMED] if context.transformed else blockers


def of_jax(spec: Spec) -> list[Blocker]:
    if spec.cell_type == "lstm":
        blockers = cudnn.dtype_blockers(spec.dtype, ("float32",))
    else:
        blockers = [cudnn.no_kernel_blocker("jax")]
    blockers += _of_any_gpu_kernel(spec)
    if spec.context.tracing:
        message = "JAX is tracing with a symbolic shape."
        fix = "Trace with a concrete shape."
        blockers.append(cudnn.input_blocker("tracing", message, fix))
    if spec.context.export:
        blockers.append(cudnn.export_blocker(spec.context.export))
    return blockers


def of_tensorflow(spec: Spec) -> list[Blocker]:
    blockers = cudnn.dtype_blockers(spec.dtype, FLOATS)
    blockers += _of_any_gpu_kernel(spec)
    if spec.context.xla:
        blockers.append(XLA)
    # A SavedModel can hold both cuDNN and a loop.
    if (format := spec.context.export) and format != "tf_saved_model":
        blockers.append(cudnn.export_blocker(format))
    return blockers


def of_torch(spec: Spec) -> list[Blocker]:
    blockers = cudnn.dtype_blockers(spec.dtype, FLOATS)
    blockers += _of_any_gpu_kernel(spec)
    # A trace would record the kernel's device transfers, and fail later.
    if spec.context.tracing:
        blockers.append(cudnn.tracing_blocker("torch"))
    return blockers


BY_BACKEND: dict[str, Callable[[Spec], list[Blocker]]] = {
    "jax": of_jax,
    "tensorflow": of_tensorflow,
    "torch": of_torch,
}
