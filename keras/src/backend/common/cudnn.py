"""Reasons why cuDNN cannot run an LSTM or GRU, shared by all backends."""

import functools
import sys
from collections.abc import Callable
from collections.abc import Sequence
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common.fix_costs import advice
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

Activation = Callable[..., Any] | str | None
Kind = Literal["config", "environment", "input"]
Code = Literal[
    # An argument of the layer.
    "activation",
    "cell",
    "implementation",
    "recurrent_activation",
    "recurrent_dropout",
    "reset_after",
    "unroll",
    # The machine, the build or the backend.
    "amd_gpu",
    "disabled",
    "dtype",
    "no_cuda",
    "no_gpu",
    "no_kernel",
    "not_nvidia",
    "precision",
    # The call.
    "device",
    "empty_input",
    "export",
    "kernel_failed",
    "mask",
    "shape",
    "tracing",
    "transform",
    "xla",
    # Only in a report.
    "layer_type",
    "not_built",
    "not_examined",
    "use_cudnn",
]

HEADINGS: dict[Kind, str] = {
    "config": "Layer configuration",
    "environment": "Environment",
    "input": "This call's input",
}
# Where `tanh` and `sigmoid` may come from.
_MODULES = "keras.src.activations keras.src.ops tensorflow torch jax.numpy"


class Blocker(NamedTuple):
    """One reason why cuDNN cannot run."""

    kind: Kind
    code: Code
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


def describe(subject: str, blockers: Sequence[Blocker]) -> str:
    """Completes the sentence `subject` with the blockers, grouped by kind."""
    plural = "" if len(blockers) == 1 else "s"
    lines = [f"{subject}, for {len(blockers)} reason{plural}."]
    for kind, heading in HEADINGS.items():
        group = [f"  - {advice(b)}" for b in blockers if b.kind == kind]
        if group:
            lines += [f"{heading}:", *group]
    return "\n".join(lines)


def required_error(name: str, blockers: Sequence[Blocker]) -> Exception:
    subject = f"{name} has use_cudnn=True, but cuDNN cannot be used"
    fix = "Pass use_cudnn='auto' to fall back to a slower implementation."
    message = f"{describe(subject, blockers)}\n{fix}"
    return CudnnUnavailableError(message, blockers)


def blocked_error(
    subject: str, blockers: Sequence[Blocker], fix: str
) -> Exception:
    message = f"{describe(subject, blockers)}\n{fix}"
    return CudnnUnavailableError(message, blockers)


def require(name: str, blockers: Sequence[Blocker]) -> None:
    # Shape inference runs nothing, so a model can be built without a GPU.
    if blockers and not in_symbolic_scope():
        raise required_error(name, list(dict.fromkeys(blockers)))


def label(layer: Any) -> str:
    return f"Layer '{layer.name}' ({type(layer).__name__})"


@functools.cache
def no_gpu_blocker(framework: str) -> Blocker:
    fix = "Run on a machine with an NVIDIA GPU and its driver."
    return Blocker("environment", "no_gpu", f"{framework} sees no GPU.", fix)


@functools.cache
def no_cuda_blocker(framework: str, package: str) -> Blocker:
    message = f"{framework} was built without CUDA and cuDNN."
    return Blocker("environment", "no_cuda", message, f"Install {package}.")


def no_kernel_blocker(backend: str, kind: Kind = "environment") -> Blocker:
    message = f"The {backend} backend has no cuDNN kernel for this layer."
    fix = "Use the tensorflow or torch backend on an NVIDIA GPU."
    return Blocker(kind, "no_kernel", message, fix)


def mask_blocker(
    shape: Any, limit: str = "the kernel takes none", fix: str = "Drop it."
) -> Blocker:
    message = f"A mask of shape {tuple(shape)} was passed, and {limit}."
    return Blocker("input", "mask", message, fix)


def device_blocker(device: object) -> Blocker:
    message = f"The call runs on device '{device}'."
    return Blocker("input", "device", message, "Use keras.device('gpu:0').")


def tracing_blocker(framework: str) -> Blocker:
    message = f"{framework} is tracing, compiling or exporting this call."
    fix = "Call the layer eagerly (jit_compile=False)."
    return Blocker("input", "tracing", message, fix)


def require_success(name: str, error: BaseException) -> None:
    # A backend may raise a bare `NotImplementedError` while handling the cause.
    cause = error if str(error) else error.__context__ or error
    if not in_symbolic_scope():
        raise required_error(name, [failure_blocker(cause)]) from cause


def failure_blocker(error: BaseException) -> Blocker:
    message = f"The kernel failed ({type(error).__name__}: {error})."
    fix = "Check the GPU's driver, cuDNN version and free memory."
    return Blocker("input", "kernel_failed", message, fix)


def environment_blocker(code: Code, message: str, fix: str) -> Blocker:
    return Blocker("environment", code, message, fix)


def input_blocker(code: Code, message: str, fix: str) -> Blocker:
    return Blocker("input", code, message, fix)


def foreign_gpu_blocker(framework: str, is_rocm: bool) -> Blocker:
    gpu = "an AMD GPU (ROCm)" if is_rocm else "a GPU without CUDA"
    code: Code = "amd_gpu" if is_rocm else "not_nvidia"
    message = f"{framework} runs on {gpu}, and cuDNN is NVIDIA's."
    return environment_blocker(code, message, "Use an NVIDIA GPU.")


def dtype_blockers(dtype: str, supported: Sequence[str]) -> list[Blocker]:
    if dtype in supported:
        return []
    message = f"The kernel takes {', '.join(supported)}, not {dtype}."
    fix = "Give the layer dtype='float32'."
    return [environment_blocker("dtype", message, fix)]


def export_blocker(format: str) -> Blocker:
    message = f"The export format ({format}) has no cuDNN op."
    return input_blocker("export", message, "Export with use_cudnn='auto'.")


def _is_activation(value: Activation, name: str) -> bool:
    for module in _MODULES.split():
        if value is getattr(sys.modules.get(module), name, name):
            return True
    return value == name


def _argument(name: Code, value: object, limit: str, fix: object) -> Blocker:
    message = f"{name}={getattr(value, '__name__', value)!r}: cuDNN {limit}."
    return Blocker("config", name, message, f"Use {name}={fix!r}.")


def config_blockers(
    activation: Activation,
    recurrent_activation: Activation,
    unroll: bool,
    use_bias: bool = True,
    *,
    cell_type: str | None = None,
    recurrent_dropout: float = 0.0,
    reset_after: bool | None = None,
    dropout: float = 0.0,
    implementation: int = 2,
) -> list[Blocker]:
    """Lists the layer arguments that cuDNN does not implement."""
    found = []
    if not _is_activation(activation, "tanh"):
        limit = "only implements 'tanh'"
        found.append(_argument("activation", activation, limit, "tanh"))
    if not _is_activation(gate := recurrent_activation, "sigmoid"):
        limit = "only implements 'sigmoid'"
        found.append(_argument("recurrent_activation", gate, limit, "sigmoid"))
    if rate := recurrent_dropout:
        limit = "has no recurrent dropout (`dropout` is supported)"
        found.append(_argument("recurrent_dropout", rate, limit, 0))
    elif implementation == 1 and 0 < dropout < 1:
        limit = "cannot give each gate a dropout mask of its own"
        found.append(_argument("implementation", 1, limit, 2))
    if unroll:
        found.append(_argument("unroll", unroll, "runs its own loop", False))
    # `use_bias` is no reason: a layer without a bias passes zeros.
    if cell_type != "lstm" and reset_after is not None and not reset_after:
        limit = "applies the reset gate after the matrix product"
        found.append(_argument("reset_after", reset_after, limit, True))
    return found


def is_config_cudnn_compatible(
    activation: Activation,
    recurrent_activation: Activation,
    unroll: bool,
    use_bias: bool = True,
    **options: Any,
) -> bool:
    """Whether `config_blockers` finds nothing. The same on every machine."""
    arguments = (activation, recurrent_activation, unroll, use_bias)
    return not config_blockers(*arguments, **options)
