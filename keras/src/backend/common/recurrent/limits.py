"""The calls that each backend's cuDNN kernel refuses.

This imports no framework, so a report can judge a model for any backend.
"""

from collections.abc import Callable

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_rules import activation_name
from keras.src.backend.common.recurrent.spec import Spec

TRANSFORMED = Blocker(
    "input",
    "transform",
    "The call is under vmap, forward mode or another transform.",
    "Use plain tensors and reverse-mode gradients.",
)
_XLA = Blocker(
    "input",
    "xla",
    "XLA is compiling this call, and has no cuDNN RNN op.",
    "Pass jit_compile=False.",
)


def device_blocker(device: str) -> Blocker:
    message = f"The call runs on device '{device}'."
    return Blocker("input", "device", message, "Use keras.device('gpu:0').")


def export_blocker(format: str) -> Blocker:
    message = f"The export format ({format}) has no cuDNN op."
    return Blocker("input", "export", message, "Export with use_cudnn='auto'.")


def is_plain_cell(has_layers_dtype: bool, *dropout_rates: float) -> bool:
    """Whether a built-in cell inside an `RNN` may be handed to a kernel."""
    # The cells disagree on what a dropout rate of 1 means.
    return has_layers_dtype and max(dropout_rates) < 1


def of_any_backend(spec: Spec) -> list[Blocker]:
    blockers = []
    if spec.is_empty:
        shape = (spec.batch, spec.steps, spec.features)
        message = f"The input is empty: its shape is {shape}."
        fix = "Pass at least one row and one step."
        blockers.append(Blocker("input", "empty_input", message, fix))
    if spec.has_gpu and spec.device is not None and spec.device != "gpu":
        blockers.append(device_blocker(spec.device))
    if spec.transformed:
        blockers.append(TRANSFORMED)
    return blockers


def of_jax(spec: Spec) -> list[Blocker]:
    blockers = of_any_backend(spec)
    if spec.tracing:
        message = "JAX is tracing with a symbolic shape."
        fix = "Trace with a concrete shape."
        blockers.append(Blocker("input", "tracing", message, fix))
    if spec.export:
        blockers.append(export_blocker(spec.export))
    return blockers


def pays_on_jax(spec: Spec) -> bool:
    # With a mask, the kernel gains only in the backward pass. On an H100,
    # its forward pass took 1.3 to 1.6 times as long as the compiled loop.
    return spec.training or not spec.masked


def of_tensorflow(spec: Spec) -> list[Blocker]:
    blockers = of_any_backend(spec)
    if spec.xla:
        blockers.append(_XLA)
    # A SavedModel can hold both cuDNN and a loop.
    if spec.export and spec.export != "tf_saved_model":
        blockers.append(export_blocker(spec.export))
    return blockers


def of_torch(spec: Spec) -> list[Blocker]:
    blockers = of_any_backend(spec)
    # A trace would record the kernel's device transfers, and fail later.
    if spec.tracing:
        message = "torch is tracing, compiling or exporting this call."
        fix = "Call the layer eagerly (jit_compile=False)."
        blockers.append(Blocker("input", "tracing", message, fix))
    if overflows_on_padding(spec):
        message = "The layer gets a mask, and relu may overflow on padding."
        fix = "Batch rows of equal length, or retrain with activation='tanh'."
        blockers.append(Blocker("input", "mask", message, fix))
    return blockers


def overflows_on_padding(spec: Spec) -> bool:
    """torch's ops also run the padding, where relu may grow without end."""
    if not spec.masked or spec.cell_type != "simple":
        return False
    return activation_name(spec.activation) == "relu"


BY_BACKEND: dict[str, Callable[[Spec], list[Blocker]]] = {
    "jax": of_jax,
    "tensorflow": of_tensorflow,
    "torch": of_torch,
}
