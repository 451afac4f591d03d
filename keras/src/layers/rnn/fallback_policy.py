"""Raises, warns or stays quiet when a call cannot use cuDNN."""

import warnings

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_fallback import cudnn_fallback
from keras.src.backend.common.rnn_call import Tensor
from keras.src.layers.rnn.cudnn_rules import Layer
from keras.src.layers.rnn.cudnn_rules import get_kernel
from keras.src.layers.rnn.cudnn_rules import label


def report_blockers(
    layer: Layer, blockers: list[Blocker], inputs: Tensor
) -> None:
    if layer.use_cudnn is True:
        # Shape inference runs nothing, so it has no cuDNN to insist on.
        if not in_symbolic_scope():
            raise cudnn.required_error(label(layer), blockers)
        return
    policy = cudnn_fallback()
    if any(blocker.kind == "environment" for blocker in blockers):
        if policy != "error":
            return
        blockers = [blocker for blocker in blockers if blocker.kind == "config"]
    if policy == "allow" or not blockers or _is_exempt(inputs):
        return
    if policy == "error":
        raise _forbidden(layer, blockers)
    subject = f"{label(layer)} is not using cuDNN"
    get_kernel().warn_once(
        layer._runtime_record,
        f"{cudnn.describe(subject, blockers)}\nTo silence this, pass "
        "use_cudnn=False or call keras.config.set_cudnn_fallback('allow').",
    )


def report_failure(layer: Layer, cause: BaseException, inputs: Tensor) -> None:
    """Reports the kernel's own failure, which no policy hides."""
    _pass_on_refusal(cause)
    if layer.use_cudnn is True and not in_symbolic_scope():
        raise cudnn.required_error(label(layer), [_failure(cause)]) from cause
    if cudnn_fallback() == "error" and not _is_exempt(inputs):
        raise _forbidden(layer, [_failure(cause)]) from cause
    warn_of_failure(layer, cause)


def warn_of_failure(layer: Layer, cause: BaseException) -> None:
    _pass_on_refusal(cause)
    subject = f"{label(layer)} falls back to a slower implementation"
    warnings.warn(cudnn.describe(subject, [_failure(cause)]), stacklevel=2)


def _pass_on_refusal(cause: BaseException) -> None:
    # A backend that finds a late blocker under `use_cudnn=True` raises this.
    if isinstance(cause, cudnn.CudnnUnavailableError):
        raise cause from None


def _is_exempt(inputs: Tensor) -> bool:
    return in_symbolic_scope() or get_kernel().is_exporting(inputs)


def _forbidden(layer: Layer, blockers: list[Blocker]) -> Exception:
    return cudnn.blocked_error(
        f"{label(layer)} cannot use cuDNN",
        blockers,
        "The cuDNN fallback policy is 'error'. To accept a slower "
        "implementation, pass use_cudnn=False or call "
        "keras.config.set_cudnn_fallback('allow').",
    )


def _failure(cause: BaseException) -> Blocker:
    message = f"The kernel failed ({type(cause).__name__}: {cause})."
    fix = "Check the GPU's driver, cuDNN version and free memory."
    return cudnn.input_blocker("kernel_failed", message, fix)
