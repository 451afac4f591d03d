"""The blockers that `keras.utils.convert_to_cudnn()` can remove."""

from collections.abc import Iterable
from typing import Any

# Each argument, with the value that cuDNN takes. These keep the predictions.
SAFE: dict[str, Any] = {
    "unroll": False,
    "recurrent_dropout": 0.0,
    "implementation": 2,
}
# These change the predictions, so the converter needs `retrain=True`.
NEED_RETRAINING: dict[str, Any] = {
    "activation": "tanh",
    "recurrent_activation": "sigmoid",
    "reset_after": True,
}
# An activation that only gets its plain name keeps the predictions too.
RESPELLED = "respelled"


def python_call(codes: Iterable[str]) -> str | None:
    """Returns the call that removes the most of these blockers, if any."""
    # torch.compile traces this, and torch 2.11 cannot trace `set & keys()`.
    found = list(codes)
    if any([code in NEED_RETRAINING for code in found]):
        return "keras.utils.convert_to_cudnn(model, retrain=True)"
    if any([code in SAFE or code == RESPELLED for code in found]):
        return "keras.utils.convert_to_cudnn(model)"
    return None


def pointer(codes: Iterable[str]) -> list[str]:
    """Returns a line for an error, if converting the model would help."""
    call = python_call(codes)
    return [f"To change a trained model, call {call}."] if call else []
