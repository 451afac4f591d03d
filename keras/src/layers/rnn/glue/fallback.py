"""Raises, warns or stays quiet when a call cannot use cuDNN."""

import warnings

from keras.src.backend.common import cudnn
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.cudnn_fallback import cudnn_fallback
from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import description_of
from keras.src.backend.common.recurrent.select import is_slow
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.layers.rnn.glue.deferred_error import raise_when_run
from keras.src.layers.rnn.glue.protocols import RecurrentLayer

# An unsupported framework version is no layer's fault, so the whole process
# gets one warning for it.
_private_api_record = RuntimeRecord()


def report_blockers(
    layer: RecurrentLayer, spec: Spec, chosen: Implementation | None
) -> None:
    """Deals with a call that has blockers. `chosen` is what runs instead."""
    blockers, policy = list(spec.blockers), cudnn_fallback()
    if layer.use_cudnn is True:
        raise_when_run(cudnn.required_error(cudnn.label(layer), blockers))
        return
    if policy == "allow" or not is_slow(spec, chosen):
        return
    if spec.needs_cell:
        _warn_of_private_api()
    if spec.is_blocked_by("environment"):
        # No change to the layer would bring cuDNN to this machine. The "error"
        # policy still checks the layer's arguments, as it does everywhere.
        if policy != "error":
            return
        blockers = [blocker for blocker in blockers if blocker.kind == "config"]
    if not blockers or spec.export:
        return
    if policy == "error":
        raise_when_run(_forbidden(cudnn.label(layer), blockers))
    if in_symbolic_scope():
        return
    subject = f"{cudnn.label(layer)} is not using cuDNN"
    layer._runtime_record.warn_once(
        f"{cudnn.describe(subject, blockers)}\n"
        f"It runs on {description_of(chosen)}. To silence this, call "
        "keras.config.set_cudnn_fallback('allow') or pass use_cudnn=False.",
    )


def _warn_of_private_api() -> None:
    if blockers := get_table().private_api_blockers():
        subject = "Recurrent layers run on the generic loop, which is slower"
        _private_api_record.warn_once(cudnn.describe(subject, blockers))


def _forbidden(label: str, blockers: list[Blocker]) -> Exception:
    return cudnn.blocked_error(
        f"{label} cannot use cuDNN",
        blockers,
        "The cuDNN fallback policy is 'error'. To accept a slower "
        "implementation, pass use_cudnn=False or call "
        "keras.config.set_cudnn_fallback('allow').",
    )


def report_failure(
    spec: Spec, instead: Implementation | None, error: BaseException
) -> None:
    """Raises or warns that a kernel failed. `instead` is what runs next."""
    cause = _cause_of(error)
    failure = [cudnn.failure_blocker(cause)]
    is_forbidden = cudnn_fallback() == "error" and is_slow(spec, instead)
    if spec.requires_cudnn or (is_forbidden and not spec.export):
        make = cudnn.required_error if spec.requires_cudnn else _forbidden
        refusal = make(spec.label, failure)
        refusal.__cause__ = cause
        raise_when_run(refusal)
    warn_of_failure(spec, cause)


def warn_of_failure(spec: Spec, error: BaseException) -> None:
    subject = f"{spec.label} falls back to a slower implementation"
    failure = [cudnn.failure_blocker(_cause_of(error))]
    warnings.warn(cudnn.describe(subject, failure), stacklevel=2)


def _cause_of(error: BaseException) -> BaseException:
    # A plug-in backend wraps its failure in a `NotImplementedError`.
    cause = (type(error) is NotImplementedError and error.__cause__) or error
    if isinstance(cause, cudnn.CudnnUnavailableError):
        # Nothing failed: with `use_cudnn=True`, `run` found one more blocker.
        raise cause from None
    return cause
