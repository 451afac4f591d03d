"""The setting for layers with `use_cudnn="auto"` that cannot use cuDNN."""

import contextlib
import os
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


@keras_export("keras.config.cudnn_fallback")
def cudnn_fallback() -> str:
    """Returns the policy set by `keras.config.set_cudnn_fallback()`."""
    return _policy


@keras_export("keras.config.set_cudnn_fallback")
def set_cudnn_fallback(policy: str) -> None:
    """Sets what an `LSTM` or `GRU` does when `"auto"` cannot use cuDNN.

    The policy holds for all threads and survives `clear_session()`. The
    environment variable `KERAS_CUDNN_FALLBACK` sets its first value. It is
    read when a layer is called or traced, and never applies to a limit of the
    machine alone, to `use_cudnn=False`, or during export.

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
    _policy = _standardize(policy, "policy")


@keras_export("keras.config.cudnn_fallback_scope")
@contextlib.contextmanager
def cudnn_fallback_scope(policy: str) -> Iterator[None]:
    """Sets the cuDNN fallback policy, and restores the old one on exit.

    Args:
        policy: As for `keras.config.set_cudnn_fallback()`. It holds for all
            threads while the scope is open.

    Example:

    >>> with keras.config.cudnn_fallback_scope("allow"):
    ...     y = keras.layers.LSTM(4, activation="relu")(np.ones((1, 2, 3)))
    """
    previous = cudnn_fallback()
    set_cudnn_fallback(policy)
    try:
        yield
    finally:
        set_cudnn_fallback(previous)
