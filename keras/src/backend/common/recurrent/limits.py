"""What each backend's cuDNN kernel refuses.

This imports no framework, so a report can judge a model for any backend.
"""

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


def is_plain_cell(has_layers_dtype: bool, *dropout_rates: float) -> bool:
    """Whether a built-in cell inside an `RNN` may be handed to a kernel."""
    # The cells disagree on what a dropout rate of 1 means.
    return has_layers_dtype and max(dropout_rates) < 1


def empty_blockers(spec: Spec) -> list[Blocker]:
    return cudnn.empty_blockers((spec.batch, spec.steps, spec.features))


def _of_any_gpu_kernel(spec: Spec) -> list[Blocker]:
    blockers, context = empty_blockers(spec), spec.context
    if context.has_gpu and context.device not in ("gpu", None):
        blockers.append(cudnn.device_blocker(context.device))
    return [*blockers, TRANSFORMED] if context.transformed else blockers


def of_jax_layer(cell_type: str, dtype: str) -> list[Blocker]:
    if cell_type != "lstm":
        return [cudnn.no_kernel_blocker("jax")]
    return cudnn.dtype_blockers(dtype, ["float32"])


def pays_on_jax(spec: Spec) -> bool:
    # With a mask, the kernel gains only in the backward pass. On an H100,
    # its forward pass took 1.3 to 1.6 times as long as the compiled loop.
    return spec.training or not spec.masked


def of_jax(spec: Spec) -> list[Blocker]:
    blockers = of_jax_layer(spec.cell_type, spec.dtype)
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


def is_relu(activation: object) -> bool:
    """Takes a function, or the name that a saved file has in its place."""
    return getattr(activation, "__name__", activation) == "relu"


def overflows_on_padding(spec: Spec) -> bool:
    """torch's ops also run the padding, where relu may grow without end."""
    is_simple = spec.cell_type == "simple"
    return spec.masked and is_simple and is_relu(spec.activation)


def of_torch(spec: Spec) -> list[Blocker]:
    blockers = cudnn.dtype_blockers(spec.dtype, FLOATS)
    blockers += _of_any_gpu_kernel(spec)
    # A trace would record the kernel's device transfers, and fail later.
    if spec.context.tracing:
        blockers.append(cudnn.tracing_blocker("torch"))
    if overflows_on_padding(spec):
        message = "The layer gets a mask, and relu may overflow on padding."
        fix = "Batch rows of equal length, or retrain with activation='tanh'."
        blockers.append(cudnn.input_blocker("mask", message, fix))
    return blockers


BY_BACKEND: dict[str, Callable[[Spec], list[Blocker]]] = {
    "jax": of_jax,
    "tensorflow": of_tensorflow,
    "torch": of_torch,
}
