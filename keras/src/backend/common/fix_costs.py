"""Sorts the fixes for blockers by what they do to a model."""

from typing import Literal

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn import Respelled
from keras.src.backend.common.cudnn import advice as advice

Cost = Literal["nothing", "numerics", "retraining", "weights"]

_COST_BY_CODE: dict[str, Cost] = {
    "activation": "retraining",
    "cell": "retraining",
    "dtype": "numerics",
    "implementation": "numerics",
    "layer_type": "weights",
    "precision": "numerics",
    "recurrent_activation": "retraining",
    "recurrent_dropout": "numerics",
    "reset_after": "weights",
}


def cost_of(blocker: Blocker) -> Cost:
    """A fix that changes only the machine or the call costs nothing."""
    if isinstance(blocker, Respelled):
        return "nothing"
    return _COST_BY_CODE.get(blocker.code, "nothing")
