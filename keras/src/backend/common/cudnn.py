"""Reasons why cuDNN cannot run an LSTM or GRU, shared by all backends."""

import functools
from collections.abc import Callable
from collections.abc import Sequence
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common import convertible
from keras.src.backend.common import respelling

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
    "lost_mask",
    "not_built",
    "not_examined",
    "use_cudnn",
]
HEADINGS = {
    "config": "Layer configuration",
    "environment": "Environment",
    "input": "This call's input",
}
FALL_BACK = "Pass use_cudnn='auto' to fall back to a slower implementation."
# What following a fix does to the model, by the blocker's code.
COSTS = {
    "activation": "the model needs retraining",
    "cell": "retraining, if the cell's results change",
    "dtype": "different numerics; saved weights still load",
    "implementation": "predictions stay, but dropout is drawn differently",
    "layer_type": "retraining, as saved weights no longer load",
    "precision": "different numerics; saved weights still load",
    "recurrent_activation": "the model needs retraining",
    "recurrent_dropout": "predictions stay, but training is regularized less",
    "reset_after": "retraining, as saved weights no longer load",
    "unroll": "nothing",
    "use_cudnn": "nothing",
}


class Blocker(NamedTuple):
    """One reason why cuDNN cannot run."""

    kind: Literal["config", "environment", "input"]
    code: str
    message: str
    fix: str


class Respelled(Blocker):
    """An activation that only needs its plain name, which changes no result."""


class CudnnUnavailableError(NotImplementedError, ValueError):
    """cuDNN was required but cannot run. `blockers` lists every reason."""

    # Keras and AutoGraph would otherwise rebuild the error from its message.
    _keras_call_info_injected = ag_pass_through = True

    def __init__(self, message: str, blockers: Sequence[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = list(blockers)


def advice(blocker: Blocker) -> str:
    if isinstance(blocker, Respelled):
        return f"{blocker.message} {blocker.fix} Cost: nothing."
    cost = f" Cost: {COSTS[blocker.code]}." if blocker.code in COSTS else ""
    return f"{blocker.message} {blocker.fix}{cost}"


def converter_code(blocker: Blocker) -> str:
    """Returns the code by which `convertible` knows the blocker's fix."""
    return (
        convertible.RESPELLED
        if isinstance(blocker, Respelled)
        else blocker.code
    )


def describe(subject: str, blockers: Sequence[Blocker]) -> str:
    """Completes the sentence `subject` with the blockers, grouped by kind."""
    plural = "" if len(blockers) == 1 else "s"
    lines = [f"{subject}, for {len(blockers)} reason{plural}."]
    for kind, heading in HEADINGS.items():
        if group := [f"  - {advice(b)}" for b in blockers if b.kind == kind]:
            lines += [f"{heading}:", *group]
    lines += convertible.pointer([converter_code(b) for b in blockers])
    return "\n".join(lines)


def label(layer: Any) -> str:
    return f"Layer '{layer.name}' ({type(layer).__name__})"


def required_error(name: str, blockers: Sequence[Blocker]) -> Exception:
    blockers = list(dict.fromkeys(blockers))
    subject = f"{name} has use_cudnn=True, but cuDNN cannot be used"
    lines = [describe(subject, blockers)]
    # Do not contradict a fix that already recommends a value for `use_cudnn`.
    if not any(["use_cudnn=" in blocker.fix for blocker in blockers]):
        lines.append(FALL_BACK)
    return CudnnUnavailableError("\n".join(lines), blockers)


def require(name: str, blockers: Sequence[Blocker]) -> None:
    if blockers:
        raise required_error(name, blockers)


def require_success(name: str, error: BaseException) -> None:
    """Raises the reason why a backend has refused a call that needs cuDNN."""
    # The `keras-cudnn` command imports this module without the rest of Keras.
    from keras.src.backend.common import in_symbolic_scope

    if in_symbolic_scope():
        return
    cause = error.__cause__ or error
    if not str(cause):
        # A plug-in backend may raise a bare error while handling the cause.
        cause = error.__context__ or error
    why = failure_blocker(cause) if str(cause) else no_kernel_blocker("active")
    raise required_error(name, [why]) from cause


def blocked_error(
    subject: str, blockers: Sequence[Blocker], fix: str
) -> Exception:
    message = f"{describe(subject, blockers)}\n{fix}"
    return CudnnUnavailableError(message, blockers)


def _is_activation(value: Any, name: str, native: Any = None) -> bool:
    if not callable(value):
        # A saved file gives names, and is judged without importing Keras.
        return value == name
    from keras.src import activations
    from keras.src import ops

    known = (name, getattr(activations, name), getattr(ops, name), native)
    return value is not None and value in known


def _argument(name: str, value: object, limit: str, fix: object) -> Blocker:
    if isinstance(fix, str) and respelling.plain_name(value) == fix:
        message = f"{name} is {fix!r} in a form that cuDNN does not recognize."
        return Respelled("config", name, message, f"Use {name}={fix!r}.")
    if getattr(value, "__name__", None) == fix:
        # This is another library's function of the same name.
        value = f"{value.__module__}.{fix}"
    message = f"{name}={getattr(value, '__name__', value)!r}: cuDNN {limit}."
    return Blocker("config", name, message, f"Use {name}={fix!r}.")


def config_blockers(
    activation: Any,
    recurrent_activation: Any,
    unroll: bool,
    use_bias: bool = True,
    *,
    cell_type: str | None = None,  # Such as "lstm" or "gru".
    recurrent_dropout: float = 0.0,
    reset_after: bool | None = None,  # Only a GRU has it.
    dtype: str = "float32",  # The layer's compute dtype.
    dropout: float = 0.0,
    implementation: int = 2,
    native: Sequence[Any] = (None, None),  # The framework's tanh and sigmoid.
) -> list[Blocker]:
    """The rules of all backends. Each adds its own, for `dtype` and such."""
    if cell_type == "simple":
        # A `SimpleRNNCell` has no gates, and cuDNN also implements its relu.
        recurrent_activation, implementation = "sigmoid", 2
        if _is_activation(activation, "relu"):
            activation = "tanh"
    found = []
    if cell_type == "simple" and respelling.plain_name(activation) == "relu":
        found.append(_argument("activation", activation, "", "relu"))
        activation = "tanh"
    if not _is_activation(activation, "tanh", native[0]):
        limit = "only implements 'tanh'"
        found.append(_argument("activation", activation, limit, "tanh"))
    if not _is_activation(gate := recurrent_activation, "sigmoid", native[1]):
        limit = "only implements 'sigmoid'"
        found.append(_argument("recurrent_activation", gate, limit, "sigmoid"))
    if rate := recurrent_dropout:
        limit = "has no recurrent dropout (`dropout` is supported)"
        found.append(_argument("recurrent_dropout", rate, limit, 0))
    if implementation == 1 and 0 < dropout < 1:
        limit = "cannot give each gate a dropout mask of its own"
        if rate:
            limit += " (`recurrent_dropout` set this; a layer built without it"
            limit += " has 2 by default)"
        # Changing the attribute would leave the cell with a mask for each gate.
        fix = "Use implementation=2 when you create the layer."
        found.append(_argument("implementation", 1, limit, 2)._replace(fix=fix))
    if unroll:
        found.append(_argument("unroll", unroll, "runs its own loop", False))
    # `use_bias=False` blocks nothing, because the kernel is given zeros.
    if cell_type != "lstm" and reset_after is not None and not reset_after:
        limit = "applies the reset gate after the matrix product"
        found.append(_argument("reset_after", reset_after, limit, True))
    return found


# Every call on a CPU asks for this one.
@functools.cache
def no_gpu_blocker(framework: str, package: str = "a CUDA build") -> Blocker:
    fix = f"Install {package} on a machine with an NVIDIA GPU."
    return Blocker("environment", "no_gpu", f"{framework} sees no GPU.", fix)


def foreign_gpu_blocker(framework: str, is_rocm: bool) -> Blocker:
    gpu = "an AMD GPU (ROCm)" if is_rocm else "a GPU without CUDA"
    code = "amd_gpu" if is_rocm else "not_nvidia"
    message = f"{framework} runs on {gpu}, and cuDNN is NVIDIA's."
    fix = "Use an NVIDIA GPU. Only use_cudnn='auto' accepts other GPU kernels."
    return Blocker("environment", code, message, fix)


def no_kernel_blocker(backend: str, kind: Any = "environment") -> Blocker:
    message = f"The {backend} backend has no cuDNN kernel for this layer."
    fix = "Use the tensorflow or torch backend on an NVIDIA GPU."
    return Blocker(kind, "no_kernel", message, fix)


def dtype_blockers(dtype: Any, supported: Sequence[str]) -> list[Blocker]:
    if dtype in (None, *supported):
        return []
    message = f"The kernel takes {', '.join(supported)}, not {dtype}."
    return [Blocker("environment", "dtype", message, "Use dtype='float32'.")]


def mask_blockers(mask: Any) -> list[Blocker]:
    message = "The call has a mask, but this backend's kernel takes no mask."
    fix = "To run with the mask, pass use_cudnn='auto'."
    return [] if mask is None else [Blocker("input", "mask", message, fix)]


def failure_blocker(error: BaseException) -> Blocker:
    message = f"The kernel could not run ({type(error).__name__}: {error})."
    fix = "If that names no cause, check the driver, cuDNN and free memory."
    return Blocker("input", "kernel_failed", message, fix)


def is_config_cudnn_compatible(*arguments: Any, **options: Any) -> bool:
    """Whether `config_blockers`, given the same arguments, finds nothing."""
    return not config_blockers(*arguments, **options)


def shape_blockers(name: str, shape: Any, expected: Any) -> list[Blocker]:
    # Sizes that a trace leaves open are not compared.
    ok = [a == b for a, b in zip(shape, expected) if type(a) is type(b) is int]
    if len(shape) == len(expected) and all(ok):
        return []
    message = f"The {name} has shape {tuple(shape)}."
    return [Blocker("input", "shape", message, f"Give it shape {expected}.")]


def environment_blocker(code: Code, message: str, fix: str) -> Blocker:
    return Blocker("environment", code, message, fix)


def input_blocker(code: Code, message: str, fix: str) -> Blocker:
    return Blocker("input", code, message, fix)


@functools.cache
def no_cuda_blocker(framework: str, package: str) -> Blocker:
    message = f"{framework} was built without CUDA and cuDNN."
    return Blocker("environment", "no_cuda", message, f"Install {package}.")


def mask_blocker(
    shape: Any,
    limit: str = "the kernel takes none",
    fix: str = "To run with the mask, pass use_cudnn='auto'.",
) -> Blocker:
    message = f"A mask of shape {tuple(shape)} was passed, and {limit}."
    return Blocker("input", "mask", message, fix)


def empty_blockers(shape: Any) -> list[Blocker]:
    if not any([type(size) is int and size == 0 for size in shape]):
        return []
    message = f"The input is empty: its shape is {tuple(shape)}."
    fix = "Pass at least one row and one step."
    return [Blocker("input", "empty_input", message, fix)]


def device_blocker(device: object) -> Blocker:
    message = f"The call runs on device '{device}'."
    return Blocker("input", "device", message, "Use keras.device('gpu:0').")


def tracing_blocker(framework: str) -> Blocker:
    message = f"{framework} is tracing, compiling or exporting this call."
    fix = "Call the layer eagerly (jit_compile=False)."
    return Blocker("input", "tracing", message, fix)


def export_blocker(format: str) -> Blocker:
    message = f"The export format ({format}) has no cuDNN op."
    return input_blocker("export", message, "Export with use_cudnn='auto'.")
