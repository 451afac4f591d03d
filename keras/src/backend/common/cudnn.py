"""Reasons why cuDNN cannot run an LSTM or GRU, shared by all backends."""

import sys
from collections.abc import Callable
from collections.abc import Sequence
from functools import partial
from typing import Any
from typing import NamedTuple

Activation = Callable[..., Any] | str | None

HEADINGS = {
    "config": "Layer configuration",
    "environment": "Environment",
    "input": "This call's input",
}


class Blocker(NamedTuple):
    """One reason why cuDNN cannot run. `kind` is a key of `HEADINGS`."""

    kind: str
    code: str
    message: str
    fix: str


environment_blocker = partial(Blocker, "environment")
input_blocker = partial(Blocker, "input")


class CudnnUnavailableError(NotImplementedError, ValueError):
    """cuDNN was required but cannot run. `blockers` lists every reason."""

    # Keras and AutoGraph would otherwise rebuild the error from its message,
    # which loses the blockers, the cause and (with AutoGraph) the type.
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
        group = [f"  - {b.message} {b.fix}" for b in blockers if b.kind == kind]
        if group:
            lines += [f"{heading}:", *group]
    return "\n".join(lines)


def blocked_error(
    subject: str, blockers: Sequence[Blocker], fix: str
) -> Exception:
    message = f"{describe(subject, blockers)}\n{fix}"
    return CudnnUnavailableError(message, blockers)


def required_error(label: str, blockers: Sequence[Blocker]) -> Exception:
    subject = f"{label} has use_cudnn=True, but cuDNN cannot be used"
    fix = "Pass use_cudnn='auto' to fall back to a slower implementation."
    return blocked_error(subject, blockers, fix)


def no_gpu_blocker(framework: str) -> Blocker:
    fix = "Run on a machine with an NVIDIA GPU and its driver."
    return environment_blocker("no_gpu", f"{framework} sees no GPU.", fix)


def foreign_gpu_blocker(framework: str, is_rocm: bool) -> Blocker:
    gpu = "an AMD GPU (ROCm)" if is_rocm else "a GPU without CUDA"
    code = "amd_gpu" if is_rocm else "not_nvidia"
    message = f"{framework} runs on {gpu}, and cuDNN is NVIDIA's."
    return environment_blocker(code, message, "Use an NVIDIA GPU.")


def dtype_blockers(dtype: str, supported: Sequence[str]) -> list[Blocker]:
    if dtype in supported:
        return []
    message = f"The cuDNN kernel takes {', '.join(supported)}, not {dtype}."
    fix = "Give the layer dtype='float32'."
    return [environment_blocker("dtype", message, fix)]


def mask_blocker(shape: Any, limit: str, fix: str) -> Blocker:
    message = f"A mask of shape {tuple(shape)} was passed, and {limit}."
    return input_blocker("mask", message, fix)


def device_blocker(device: Any) -> Blocker:
    message = f"The call runs on device '{device}'."
    fix = "Run the layer under keras.device('gpu:0')."
    return input_blocker("device", message, fix)


def export_blocker(format: str) -> Blocker:
    message = f"The export format ({format}) has no cuDNN op."
    return input_blocker("export", message, "Export with use_cudnn='auto'.")


def _is_activation(value: Activation, name: str) -> bool:
    # Keras's function, or a framework's own, which is then already imported.
    modules = ["keras.src.activations", "keras.src.ops", "tensorflow", "torch"]
    for module in (*modules, "jax.numpy"):
        if value is getattr(sys.modules.get(module), name, name):
            return True
    return value == name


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
    """Lists the layer arguments that cuDNN does not implement.

    `use_bias` is never among them: a layer without a bias passes zeros.
    """
    blockers = []

    def block(argument: str, value: Any, limit: str, fix: str) -> None:
        value = getattr(value, "__name__", value)
        message = f"{argument}={value!r}: cuDNN {limit}."
        blockers.append(Blocker("config", argument, message, fix))

    for argument, value, name in (
        ("activation", activation, "tanh"),
        ("recurrent_activation", recurrent_activation, "sigmoid"),
    ):
        if not _is_activation(value, name):
            fix = f"Use {argument}={name!r}."
            block(argument, value, f"only implements {name!r}", fix)
    if recurrent_dropout:
        limit = "has no recurrent dropout"
        fix = "Set it to 0; `dropout` is supported."
        block("recurrent_dropout", recurrent_dropout, limit, fix)
    elif implementation == 1 and 0 < dropout < 1:
        limit = "cannot give each gate a dropout mask of its own"
        block("implementation", 1, limit, "Use implementation=2.")
    if unroll:
        block("unroll", unroll, "runs its own loop", "Use unroll=False.")
    if cell_type != "lstm" and reset_after is not None and not reset_after:
        limit = "applies the reset gate after the matrix product"
        block("reset_after", reset_after, limit, "Use reset_after=True.")
    return blockers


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
