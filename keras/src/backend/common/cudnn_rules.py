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


def _is_cell(arguments: Arguments, *cell_types: str) -> bool:
    return arguments.get("cell_type") in cell_types


def _is_simple_relu(arguments: Arguments) -> bool:
    is_relu = activation_name(arguments["activation"]) == "relu"
    return is_relu and _is_cell(arguments, "simple")


def _has_one_dropout_mask(arguments: Arguments) -> bool:
    is_per_gate = arguments["implementation"] == 1
    return not (is_per_gate and 0 < arguments.get("dropout", 0) < 1)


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
        is_harmless=lambda arguments: _is_cell(arguments, "simple"),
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
        is_harmless=lambda arguments: _is_cell(arguments, "lstm", "simple"),
    ),
)
# Everything that a layer passes to `is_config_cudnn_compatible`.
ARGUMENT_NAMES = frozenset(
    [rule.argument for rule in RULES]
    + ["cell_type", "dropout", "dtype", "use_bias"]
)
# Of a layer's arguments, an `RNN` keeps these itself. Its cell has the others.
LAYER_ARGUMENTS = ("go_backwards", "return_sequences", "stateful", "unroll")


def is_config_cudnn_compatible(
    activation: Any,
    recurrent_activation: Any,
    unroll: bool,
    use_bias: bool = True,
    **options: Any,
) -> bool:
    """Whether a layer's arguments allow cuDNN, on any backend and machine.

    `options` are the other `ARGUMENT_NAMES`, such as `recurrent_dropout`.
    """
    if not ARGUMENT_NAMES.issuperset(options):
        raise TypeError(
            f"Expected arguments among {sorted(ARGUMENT_NAMES)}. "
            f"Received: {sorted(options)}"
        )
    arguments = dict(
        options,
        activation=activation,
        recurrent_activation=recurrent_activation,
        unroll=unroll,
        use_bias=use_bias,
    )
    return not broken_rules(arguments)


def in_inference(arguments: Arguments) -> Arguments:
    """Returns `arguments` with those that act only in training turned off."""
    return {**arguments, **_OFF_IN_INFERENCE}


_OFF_IN_INFERENCE = {
    r.argument: r.required for r in RULES if r.only_in_training
}


def broken_rules(arguments: Arguments) -> list[Rule]:
    """Returns the rules that `arguments` break. A missing one breaks none."""
    return [
        rule
        for rule in RULES
        if rule.argument in arguments
        and not _satisfies(arguments[rule.argument], rule.required)
        and not rule.is_harmless(arguments)
    ]


def _satisfies(value: Any, required: Any) -> bool:
    if isinstance(required, bool):
        return bool(value) == required
    if isinstance(required, str):
        return activation_name(value) == required
    return value == required


# In these packages, a function called `tanh` or `sigmoid` is just that.
_LIBRARIES = ("jax", "keras", "tensorflow", "torch")


def activation_name(activation: Any) -> str | None:
    """Returns "tanh" for that string, and for Keras's or a framework's tanh.

    So it does for `Activation("tanh")`. A user's own function has no name here,
    whatever it is called.
    """
    if isinstance(activation, str):
        return activation
    home = getattr(activation, "__module__", None) or ""
    if home == "keras.src.layers.activations.activation":
        return activation_name(getattr(activation, "activation", None))
    name = getattr(activation, "__name__", "")
    # `functools.wraps` copies both of those, so look the function up as well.
    is_genuine = getattr(sys.modules.get(home), name, None) is activation
    return name if is_genuine and home.split(".")[0] in _LIBRARIES else None
