"""Reasons why cuDNN cannot run a layer, and the error that lists them."""

from collections.abc import Iterable
from collections.abc import Sequence
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common import cudnn_rules
from keras.src.backend.common.cudnn_rules import Cost


class Blocker(NamedTuple):
    """One reason why cuDNN cannot run."""

    kind: Literal["config", "environment", "input"]
    # Tells programs which reason it is. For an argument, this is its name.
    code: str
    message: str
    fix: str


class CudnnUnavailableError(NotImplementedError, ValueError):
    """cuDNN was required but cannot run. `blockers` lists every reason."""

    # Keras and AutoGraph would otherwise rebuild the error from its message.
    _keras_call_info_injected = True
    ag_pass_through = True

    def __init__(self, message: str, blockers: Sequence[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = list(blockers)


def config_blockers(arguments: cudnn_rules.Arguments) -> list[Blocker]:
    """Says why `is_config_cudnn_compatible` is false for these arguments."""
    blockers = []
    for rule in cudnn_rules.broken_rules(arguments):
        name = rule.argument
        value = _format_value(arguments[name], rule.required)
        message = f"{name}={value}: cuDNN {rule.reason}."
        fix = f"Use {name}={rule.required!r}."
        blockers.append(Blocker("config", name, message, fix))
    return blockers


def _format_value(value: Any, required: Any) -> str:
    name = getattr(value, "__name__", value)
    if name == required:
        # This is a user's own function, with the name of the one required.
        name = f"{value.__module__}.{name}"
    return repr(cudnn_rules.activation_name(value) or name)


class Kernel(NamedTuple):
    """What a backend's binding of cuDNN can run."""

    cell_types: tuple[str, ...]
    dtypes: tuple[str, ...]


_FLOATS = ("bfloat16", "float16", "float32", "float64")
KERNELS = {
    "jax": Kernel(("lstm",), ("float32",)),
    "tensorflow": Kernel(("lstm", "gru", "simple"), _FLOATS),
    "torch": Kernel(("lstm", "gru", "simple"), _FLOATS),
}


def kernel_blockers(
    backend: str, cell_type: str | None = None, dtype: str | None = None
) -> list[Blocker]:
    """Says what `backend` lacks for such a layer, whatever the machine."""
    kernel = KERNELS.get(backend)
    if kernel is None or (cell_type and cell_type not in kernel.cell_types):
        return [no_kernel_blocker(backend)]
    if dtype and dtype not in kernel.dtypes:
        message = f"The kernel takes {', '.join(kernel.dtypes)}, not {dtype}."
        fix = "Use dtype='float32'."
        return [Blocker("environment", "dtype", message, fix)]
    return []


def no_kernel_blocker(backend: str) -> Blocker:
    message = f"The {backend} backend has no cuDNN kernel for this layer."
    fix = "Use the tensorflow or torch backend on an NVIDIA GPU."
    return Blocker("environment", "no_kernel", message, fix)


def no_gpu_blocker(framework: str, package: str) -> Blocker:
    fix = f"Install {package} on a machine with an NVIDIA GPU."
    return Blocker("environment", "no_gpu", f"{framework} sees no GPU.", fix)


def no_cuda_blocker(framework: str, package: str) -> Blocker:
    message = f"{framework} was built without CUDA and cuDNN."
    return Blocker("environment", "no_cuda", message, f"Install {package}.")


def foreign_gpu_blocker(framework: str, is_rocm: bool) -> Blocker:
    gpu = "an AMD GPU (ROCm)" if is_rocm else "a GPU without CUDA"
    code = "amd_gpu" if is_rocm else "not_nvidia"
    message = f"{framework} runs on {gpu}, and cuDNN is NVIDIA's."
    fix = "Use an NVIDIA GPU. Only use_cudnn='auto' accepts other GPU kernels."
    return Blocker("environment", code, message, fix)


def failure_blocker(error: BaseException) -> Blocker:
    message = f"The kernel could not run ({type(error).__name__}: {error})."
    fix = "If that names no cause, check the driver, cuDNN and free memory."
    return Blocker("input", "kernel_failed", message, fix)


# This stands in if a backend refuses arguments that break none of the rules.
UNEXPLAINED = Blocker(
    "config",
    "no_kernel",
    "This backend's kernel does not take the layer's arguments.",
    "Try the default arguments.",
)
MASK = Blocker(
    "input",
    "mask",
    "The call has a mask, but this backend's kernel takes no mask.",
    "To run with the mask, pass use_cudnn='auto'.",
)

_ROUNDING = Cost("numerics", "different numerics; saved weights still load")
# What each fix does to the model. Fixes that are not listed leave it unchanged.
_COSTS = {
    **{rule.argument: rule.cost for rule in cudnn_rules.RULES},
    "cell": Cost("retraining", "retraining, if the cell's results change"),
    "dtype": _ROUNDING,
    "layer_type": cudnn_rules.NEW_WEIGHTS,
    "precision": _ROUNDING,
    "use_cudnn": cudnn_rules.NOTHING,
}
_HEADINGS = {
    "config": "Layer configuration",
    "environment": "Environment",
    "input": "This call's input",
}


def cost_of(blocker: Blocker) -> Cost:
    return _COSTS.get(blocker.code, cudnn_rules.NOTHING)


def advice(blocker: Blocker) -> str:
    """Returns the reason, its fix, and what that costs if it edits a layer."""
    text = f"{blocker.message} {blocker.fix}"
    if blocker.code in _COSTS:
        text += f" Cost: {_COSTS[blocker.code].words}."
    return text


def describe(subject: str, blockers: Sequence[Blocker]) -> str:
    """Completes the sentence `subject` with the blockers, grouped by kind."""
    plural = "" if len(blockers) == 1 else "s"
    lines = [f"{subject}, for {len(blockers)} reason{plural}."]
    for kind, heading in _HEADINGS.items():
        if group := [f"  - {advice(b)}" for b in blockers if b.kind == kind]:
            lines += [f"{heading}:", *group]
    if call := converter_call([blocker.code for blocker in blockers]):
        lines.append(f"To change a trained model, call {call}.")
    return "\n".join(lines)


def converter_call(codes: Iterable[str]) -> str | None:
    """Returns the call that removes the most of these blockers, if any."""
    found = list(codes)
    costs = [rule.cost for rule in cudnn_rules.RULES if rule.argument in found]
    if not costs:
        return None
    if all([cost.keeps_predictions for cost in costs]):
        return "keras.utils.convert_to_cudnn(model)"
    return "keras.utils.convert_to_cudnn(model, retrain=True)"


def label(layer: Any) -> str:
    return f"Layer '{layer.name}' ({type(layer).__name__})"


def blocked_error(
    subject: str, blockers: Sequence[Blocker], way_out: str
) -> CudnnUnavailableError:
    message = f"{describe(subject, blockers)}\n{way_out}"
    return CudnnUnavailableError(message.rstrip(), blockers)


def required_error(
    layer_label: str, blockers: Sequence[Blocker]
) -> CudnnUnavailableError:
    """Returns the error for a layer that has `use_cudnn=True`."""
    subject = f"{layer_label} has use_cudnn=True, but cuDNN cannot be used"
    way_out = "Pass use_cudnn='auto' to fall back to a slower implementation."
    if any(["use_cudnn=" in blocker.fix for blocker in blockers]):
        # Do not contradict a fix that already says which value to pass.
        way_out = ""
    # Both layers of a `Bidirectional` may give the same reason.
    return blocked_error(subject, list(dict.fromkeys(blockers)), way_out)
