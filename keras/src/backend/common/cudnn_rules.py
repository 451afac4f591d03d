"""The rules that a layer's arguments must meet for cuDNN to run it.

They are the same on every backend and machine. This module imports no
framework, so that saved files and source code can be judged by it too.
"""

import sys
from collections.abc import Callable
from collections.abc import Mapping
from typing import Any
from typing import Literal
from typing import NamedTuple

# A layer's arguments by name, and its `cell_type`: "lstm", "gru" or "simple".
Arguments = Mapping[str, Any]


class Cost(NamedTuple):
    """What a change does to a trained model."""

    level: Literal["nothing", "numerics", "retraining", "weights"]
    words: str

    @property
    def keeps_predictions(self) -> bool:
        return self.level in ("nothing", "numerics")


NOTHING = Cost("nothing", "nothing")
RETRAINING = Cost("retraining", "the model needs retraining")
NEW_WEIGHTS = Cost("weights", "retraining, as saved weights no longer load")


class Rule(NamedTuple):
    argument: str
    required: Any
    # Completes the sentence "cuDNN ...".
    reason: str
    # What it costs to give the argument its required value.
    cost: Cost
    only_in_training: bool = False
    # Whether the layer's other arguments make this one harmless.
    is_harmless: Callable[[Arguments], bool] = lambda arguments: False


def _is_simple_relu(arguments: Arguments) -> bool:
    is_simple = arguments.get("cell_type") == "simple"
    return is_simple and activation_name(arguments["activation"]) == "relu"


def _has_one_dropout_mask(arguments: Arguments) -> bool:
    has_dropout = 0 < arguments.get("dropout", 0) < 1
    return not (has_dropout and arguments["implementation"] == 1)


RULES = (
    Rule(
        "activation",
        "tanh",
        "only implements 'tanh'",
        RETRAINING,
        is_harmless=_is_simple_relu,
    ),
    Rule(
        "recurrent_activation",
        "sigmoid",
        "only implements 'sigmoid'",
        RETRAINING,
        is_harmless=lambda arguments: arguments.get("cell_type") == "simple",
    ),
    Rule(
        "recurrent_dropout",
        0,
        "has no recurrent dropout (`dropout` is supported)",
        Cost("numerics", "predictions stay, but training is regularized less"),
        only_in_training=True,
    ),
    Rule(
        "implementation",
        2,
        "cannot give each gate a dropout mask of its own, as a layer does "
        "that was created with this value or with `recurrent_dropout`",
        Cost("numerics", "predictions stay, but dropout is drawn differently"),
        only_in_training=True,
        is_harmless=_has_one_dropout_mask,
    ),
    Rule("unroll", False, "runs its own loop", NOTHING),
    Rule(
        "reset_after",
        True,
        "applies the reset gate after the matrix product",
        NEW_WEIGHTS,
        is_harmless=lambda arguments: arguments.get("cell_type") == "lstm",
    ),
)


def broken_rules(arguments: Arguments) -> list[Rule]:
    """Returns the rules that `arguments` break. A missing one breaks none."""
    return [
        rule
        for rule in RULES
        if rule.argument in arguments
        and not _acts_as(arguments[rule.argument], rule.required)
        and not rule.is_harmless(arguments)
    ]


def _acts_as(value: Any, required: Any) -> bool:
    if isinstance(required, bool):
        return bool(value) == required
    if isinstance(required, str):
        return activation_name(value) == required
    return value == required


# In these packages, a function called `tanh` or `sigmoid` is just that.
_LIBRARIES = ("jax", "keras", "tensorflow", "torch")


def activation_name(activation: Any) -> str | None:
    """Returns "tanh" for that string, and for Keras's or a framework's tanh.

    A user's own function has no name here, whatever it is called.
    """
    if isinstance(activation, str):
        return activation
    home = getattr(activation, "__module__", None) or ""
    name = getattr(activation, "__name__", "")
    # `functools.wraps` copies both of those, so look the function up as well.
    is_genuine = getattr(sys.modules.get(home), name, None) is activation
    return name if is_genuine and home.split(".")[0] in _LIBRARIES else None
