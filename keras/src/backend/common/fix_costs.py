"""What it costs to follow a blocker's fix."""

from typing import TYPE_CHECKING
from typing import Literal

if TYPE_CHECKING:
    from keras.src.backend.common.cudnn import Blocker
    from keras.src.backend.common.cudnn import Code

Cost = Literal["nothing", "numerics", "retraining", "weights"]

WORDS: dict[Cost, str] = {
    "nothing": "Cost: nothing.",
    "numerics": "Cost: different numerics; saved weights still load.",
    "retraining": "Cost: the model needs retraining.",
    "weights": "Cost: retraining, as saved weights no longer load.",
}
_COSTS: dict["Code", Cost] = {
    "activation": "retraining",
    "cell": "retraining",
    "dtype": "numerics",
    "implementation": "numerics",
    "layer_type": "weights",
    "no_kernel": "nothing",
    "precision": "numerics",
    "recurrent_activation": "retraining",
    "recurrent_dropout": "numerics",
    "reset_after": "weights",
    "unroll": "nothing",
    "use_cudnn": "nothing",
}


def cost_of(blocker: "Blocker") -> Cost:
    """Another machine, or way to call, leaves the model as it is."""
    return _COSTS.get(blocker.code, "nothing")


def advice(blocker: "Blocker") -> str:
    """Returns the blocker in words, with its fix and the cost of that."""
    text = f"{blocker.message} {blocker.fix}"
    if blocker.code == "cell":
        return f"{text} Cost: retraining, if the cell's results change."
    cost = _COSTS.get(blocker.code)
    return f"{text} {WORDS[cost]}" if cost else text
