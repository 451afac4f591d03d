"""The setting for layers with `use_cudnn="auto"` that cannot use cuDNN."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from keras.src.api_export import keras_export

POLICIES = ("allow", "warn", "error")


def _standardize(value: Any, source: str) -> str:
    if isinstance(value, str) and value.strip().lower() in POLICIES:
        return value.strip().lower()
    raise ValueError(
        f"The cuDNN fallback policy must be one of {POLICIES}. "
        f"Received: {source}={value!r}"
    )


# Not in `global_state`, which is per thread and reset by `clear_session`.
_policy = _standardize(
    os.environ.get("KERAS_CUDNN_FALLBACK") or "warn", "KERAS_CUDNN_FALLBACK"
)
# The open scopes as `[thread, policy]`, oldest first. It is a tuple so that
# reading it needs no lock.
_scopes: tuple[list[Any], ...] = ()
_lock = threading.Lock()
# Holds the thread's id, as `torch.compile` cannot call `threading.get_ident`.
_thread = threading.local()


def _innermost_scope() -> list[Any]:
    """Returns this thread's newest scope, or else any thread's newest."""
    scopes, thread = _scopes, getattr(_thread, "ident", None)
    own = [scope for scope in scopes if scope[0] == thread]
    return (own or scopes or [[None, _policy]])[-1]


@keras_export("keras.config.cudnn_fallback")
def cudnn_fallback() -> str:
    """Returns the policy set by `keras.config.set_cudnn_fallback()`."""
    return _innermost_scope()[1] if _scopes else _policy


@keras_export("keras.config.set_cudnn_fallback")
def set_cudnn_fallback(policy: str) -> None:
    """Sets what an `LSTM` or `GRU` does when `"auto"` cannot use cuDNN.

    The policy holds for all threads and survives `clear_session()`. The
    environment variable `KERAS_CUDNN_FALLBACK` sets its first value. It is
    read when a layer is called or traced. It does not apply to a layer that
    gets another GPU kernel, has `use_cudnn=False` or is being exported. A
    machine without cuDNN is not in itself a reason to warn or raise.

    Args:
        policy: One of:
            - `"allow"`: fall back silently.
            - `"warn"` (default): warn once per layer, where cuDNN is
                available and the layer's arguments or input rule it out.
            - `"error"`: raise in that case, and on any machine if the
                layer's arguments rule cuDNN out.

    Example:

    >>> keras.config.set_cudnn_fallback("warn")
    >>> keras.config.cudnn_fallback()
    'warn'
    """
    global _policy
    policy, scope = _standardize(policy, "policy"), _innermost_scope()
    if scope[0] == threading.get_ident():
        scope[1] = policy
    else:
        _policy = policy


@keras_export("keras.config.cudnn_fallback_scope")
@contextlib.contextmanager
def cudnn_fallback_scope(policy: str) -> Iterator[None]:
    """Sets the cuDNN fallback policy, and restores the old one on exit.

    Args:
        policy: As for `keras.config.set_cudnn_fallback()`. While the scope
            is open, it holds for all threads that have no scope of their own.

    Example:

    >>> with keras.config.cudnn_fallback_scope("allow"):
    ...     y = keras.layers.LSTM(4, activation="relu")(np.ones((1, 2, 3)))
    """
    global _scopes
    _thread.ident = threading.get_ident()
    scope = [_thread.ident, _standardize(policy, "policy")]
    with _lock:
        _scopes += (scope,)
    try:
        yield
    finally:
        with _lock:
            _scopes = tuple(other for other in _scopes if other is not scope)
