"""Raises, warns or stays quiet when a call cannot use cuDNN."""

import warnings

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_fallback import cudnn_fallback
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.outcome import Outcome
from keras.src.backend.common.recurrent.select import Decision
from keras.src.layers.rnn.protocols import RecurrentLayer


def report_blockers(layer: RecurrentLayer, decision: Decision) -> None:
    if layer.use_cudnn is True:
        cudnn.require(cudnn.label(layer), decision.blockers)
        return
    blockers, policy = decision.blockers, cudnn_fallback()
    for blocker in decision.blockers:
        if blocker.kind == "environment":
            if policy != "error":
                return
            blockers = [b for b in blockers if b.kind == "config"]
    if policy == "allow" or not blockers or _is_exempt(decision):
        return
    if policy == "error":
        raise _forbidden(cudnn.label(layer), blockers)
    subject = f"{cudnn.label(layer)} is not using cuDNN"
    get_table().warn_once(
        layer._runtime_record,
        f"{cudnn.describe(subject, blockers)}\n"
        f"It runs on {decision.description}. To silence this, call "
        "keras.config.set_cudnn_fallback('allow') or pass use_cudnn=False.",
    )


def _is_exempt(decision: Decision) -> bool:
    return in_symbolic_scope() or decision.spec.context.export is not None


def _forbidden(label: str, blockers: list[Blocker]) -> Exception:
    return cudnn.blocked_error(
        f"{label} cannot use cuDNN",
        blockers,
        "The cuDNN fallback policy is 'error'. To accept a slower "
        "implementation, pass use_cudnn=False or call "
        "keras.config.set_cudnn_fallback('allow').",
    )


def report_failure(
    outcome: Outcome, decision: Decision, error: BaseException
) -> None:
    """Reports the kernel's own failure, which nothing hides."""
    cause = _cause_of(error)
    if outcome.required:
        cudnn.require_success(outcome.label, cause)
    if cudnn_fallback() == "error" and not _is_exempt(decision):
        failure = [cudnn.failure_blocker(cause)]
        raise _forbidden(outcome.label, failure) from cause
    warn_of_failure(outcome, cause)


def warn_of_failure(outcome: Outcome, error: BaseException) -> None:
    subject = f"{outcome.label} falls back to a slower implementation"
    failure = [cudnn.failure_blocker(_cause_of(error))]
    warnings.warn(cudnn.describe(subject, failure), stacklevel=2)


def _cause_of(error: BaseException) -> BaseException:
    # A plug-in wraps the failure.
    cause = (type(error) is NotImplementedError and error.__cause__) or error
    if isinstance(cause, cudnn.CudnnUnavailableError):
        # The implementation found a late blocker under `use_cudnn=True`.
        raise cause from None
    return cause
