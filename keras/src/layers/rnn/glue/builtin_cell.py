"""Knows which cells are Keras's own, so that a kernel may replace them."""

from collections.abc import Callable
from typing import Any

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.spec import CellType
from keras.src.layers.activations.activation import Activation
from keras.src.layers.rnn.stock_behavior import StockBehavior

# The generic loop calls these methods of the cell at every step.
STEP = (
    "__call__",
    "forward",
    "call",
    "_compute_carry_and_output",
    "_compute_carry_and_output_fused",
    "get_dropout_mask",
    "get_recurrent_dropout_mask",
)
_ACTIVATION = StockBehavior(Activation, ("__call__", "forward", "call"))


def builtin_cell(cell_type: CellType) -> Callable[[Any], Any]:
    def mark(cls: Any) -> Any:
        cls._builtin_type = cell_type
        cls._stock_behavior = StockBehavior(cls, STEP)
        cls._get_zero_state = cls.get_initial_state
        return cls

    return mark


def starts_from_zeros(cell: Any) -> bool:
    return cell.get_initial_state == cell._get_zero_state


def cell_blockers(
    cell: Any, cell_type: CellType, table: Table, is_always_called: bool = False
) -> tuple[Blocker, ...]:
    """Returns a blocker if skipping `cell` could change what happens."""
    if getattr(cell, "_builtin_type", None) != cell_type:
        reason: str | None = "defines its own step"
    else:
        reason = (
            cell._stock_behavior.deviation(cell)
            or _weights_deviation(cell)
            or _activation_deviation(cell)
            or table.observer_of(cell, is_always_called)
        )
    if reason is None:
        return ()
    message = (
        f"cell={type(cell).__name__}: cuDNN cannot run a cell that {reason}."
    )
    return (Blocker("config", "cell", message, "Use the cell as built."),)


def _weights_deviation(cell: Any) -> str | None:
    """A kernel reads the weights once, but a property may vary by step."""
    for name in ("kernel", "recurrent_kernel"):
        if hasattr(type(cell), name):
            return f"computes its `{name}`"
        if cell.built and not isinstance(getattr(cell, name), backend.Variable):
            return f"has a replaced `{name}`"
    return None


def _activation_deviation(cell: Any) -> str | None:
    """A kernel takes `Activation("tanh")` for tanh, and does not call it."""
    names = ("activation", "recurrent_activation")
    for name in names[: 1 if cell._builtin_type == "simple" else 2]:
        layer = getattr(cell, name)
        while type(layer) is Activation:
            if layer.compute_dtype != cell.compute_dtype:
                return f"has an `{name}` layer of another dtype"
            if reason := _ACTIVATION.deviation(layer):
                return f"has an `{name}` layer that {reason}"
            layer = layer.activation
    return None


def unwrapped(activation: Any) -> Any:
    """Returns the function inside an `Activation` layer, or else its input."""
    while type(activation) is Activation:
        activation = activation.activation
    return activation


def has_new_form(cell: Any) -> bool:
    """Whether an activation has a form for which Keras 3.16 runs a loop."""
    for activation in (cell.activation, cell.recurrent_activation):
        home = getattr(activation, "__module__", None)
        if type(activation) is Activation or home == "torch.nn.functional":
            return True
    return False
