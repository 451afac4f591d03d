"""Decides what to change, for a model in memory and for a file alike."""

import collections
from typing import Any
from typing import NamedTuple

from keras.src.backend.common import cudnn_rules
from keras.src.utils.cudnn_report import dataflow
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import CELL_TYPES

MODELS = ("Sequential", "Functional")
# The layer that an `RNN` of each of these cells becomes.
LAYER_OF = {"LSTMCell": "LSTM", "GRUCell": "GRU"}
# `sigmoid(0.75 * x)` is closer to `hard_sigmoid(x)` than `sigmoid(x)` is. Each
# factor is for one block of a cell's columns, and only a gate's is not 1.
_GATE_FACTORS = {"lstm": (0.75, 0.75, 1, 0.75), "gru": (0.75, 0.75, 1)}


class Change(NamedTuple):
    """One argument that was changed. A new class is the change `layer_type`."""

    path: str
    argument: str
    old: Any
    new: Any
    keeps_predictions: bool


class Plan:
    """What to change in the model `root`."""

    def __init__(self, root: Part, retrain: bool) -> None:
        self.root, self.retrain = root, retrain
        self.changes: list[Change] = []
        # The new values, by the layer or the cell that holds them.
        self.arguments: dict[Part, dict[str, Any]] = {}
        # What to multiply the weights of a cell by, where its gates change.
        self.gate_factors: dict[Part, tuple[float, ...]] = {}
        # Each `RNN` that becomes a layer, or a `Sequential` of layers.
        self.new_layers: list[Part] = []
        # The arguments of each layer that only `retrain` would change.
        self.left: dict[Part, list[str]] = {}
        self.notes: list[str] = []

        self._holders = collections.defaultdict(list)
        self._fixed: set[Part] = set()
        for part in root.walk():
            for child in part.children:
                self._holders[child].append(part)
            if part not in self._fixed and not _is_open(part):
                self._fixed.update(part.walk())
        self._graphs = {
            part: dataflow.graph_of(part)
            for part in root.walk()
            if part.kind in MODELS and part not in self._fixed
        }
        modes = lost_masks.find(root).training
        self._trains = {part for part in modes if True in modes[part]}
        # Code of the user's may make a mask that nothing here can see.
        self._may_have_mask = any(
            lost_masks.makes_mask(part) or part.is_custom or part.option("mask")
            for part in root.walk()
        )
        self.layers = [part for part in root.walk() if self._may_edit(part)]
        for layer in self.layers:
            for cell in dict.fromkeys(layer.cells()):
                self._add_arguments(layer, cell)
            if layer.kind == "RNN" and self._can_be_layers(layer):
                self._add_layers(layer)

    @property
    def keeps_predictions(self) -> bool:
        return all(change.keeps_predictions for change in self.changes)

    def arguments_of(self, layer: Part) -> dict[str, Any]:
        """Returns the new values of a layer and of its cells."""
        edits = [self.arguments.get(part, {}) for part in layer.walk()]
        return {name: value for each in edits for name, value in each.items()}

    def _may_edit(self, part: Part) -> bool:
        return (
            part.kind in ("RNN", "LSTM", "GRU", "SimpleRNN")
            and self._fixed.isdisjoint([part, *part.cells()])
            and all(map(_is_plain_cell, part.cells()))
        )

    def _add_arguments(self, layer: Part, cell: Part) -> None:
        arguments = _arguments(layer, cell)
        broken = cudnn_rules.broken_rules(arguments)
        for rule in cudnn_rules.RULES:
            name, new = rule.argument, rule.required
            owner = layer if cell.option(name) is None else cell
            old = _written(owner, name)
            if rule in broken:
                acts_in_predict = rule.only_in_training and cell in self._trains
                keeps = rule.cost.keeps_predictions and not acts_in_predict
                new = float(new) if isinstance(old, float) else new
            elif isinstance(new, str) and _is_in_another_form(owner, name):
                # Unpatched Keras knows an activation only by its plain name.
                keeps, new = True, cudnn_rules.activation_name(arguments[name])
            else:
                continue
            if not (keeps or self.retrain):
                self._leave(layer, rule)
                continue
            path = layer.path if len(layer.cells()) == 1 else owner.path
            change = Change(path, name, old, new, keeps)
            if change not in self.changes[-len(cudnn_rules.RULES) :]:
                self.changes.append(change)
            self.arguments.setdefault(owner, {})[name] = new
            if (name, old) == ("recurrent_activation", "hard_sigmoid"):
                self.gate_factors[cell] = _GATE_FACTORS[CELL_TYPES[cell.kind]]

    def _leave(self, layer: Part, rule: cudnn_rules.Rule) -> None:
        self.left.setdefault(layer, []).append(rule.argument)
        if rule.cost.keeps_predictions:
            self.notes.append(
                f"{layer.path} gets training=True in predict() too, as for "
                f"Monte Carlo dropout, so its `{rule.argument}` stays."
            )

    def _add_layers(self, layer: Part) -> None:
        self.new_layers.append(layer)
        cells = [str(cell.kind) for cell in layer.cells()]
        old = f"RNN({', '.join(cells)})"
        new = " then ".join(LAYER_OF[cell] for cell in cells)
        self.changes.append(Change(layer.path, "layer_type", old, new, True))
        if len(cells) > 1:
            self.notes.append(
                f"{layer.path} is now {len(cells)} layers. Once the model is "
                "saved, a mask from outside it reaches only the first of them."
            )

    def _can_be_layers(self, layer: Part) -> bool:
        """Whether `LSTM` and `GRU` layers would take and give the same."""
        cells = layer.cells()
        if not all(
            cell.kind in LAYER_OF and len(self._holders[cell]) == 1
            for cell in cells
        ):
            return False
        for name in ("compute_dtype", "trainable"):
            if len({part.option(name) for part in layer.walk()}) > 1:
                return False
        return layer.children == cells or self._can_be_a_chain(layer)

    def _can_be_a_chain(self, stack: Part) -> bool:
        holders = self._holders[stack]
        if not holders or not all(each in self._graphs for each in holders):
            return False
        # A stack nests its states, so nobody may pass them in or read them.
        # And unpatched Keras hands no mask from one layer to the next.
        if self._may_have_mask or any(
            len(call.inputs) > 1 or call.is_given_mask
            for holder in holders
            for call in self._graphs[holder].calls
            if call.part is stack
        ):
            return False
        rules_it_out = ("return_state", "stateful", "go_backwards")
        return not (
            any(map(stack.option, rules_it_out))
            or stack.children[0].children != stack.cells()
            # A `Sequential` loads as float32, and casts its input to that.
            or stack.option("compute_dtype") == "float64"
            or any(map(_has_hook, stack.walk()))
        )


def _is_open(part: Part) -> bool:
    """Whether the converter may change this part, and the parts inside it."""
    if part.option("use_cudnn") is False:
        return False
    if part.kind == "Functional" and part.saved is None:
        # Saved files must stay convertible without the rest of Keras.
        from keras.src.models.functional import functional_like_constructor

        return functional_like_constructor(type(part.layer))
    holders = ("Bidirectional", "TimeDistributed", "RNN", "StackedRNNCells")
    return not part.is_custom and part.kind in (*MODELS, *holders, *CELL_TYPES)


def _is_plain_cell(cell: Part) -> bool:
    """Whether its arguments alone decide if cuDNN can stand in for it."""
    if cell.kind not in CELL_TYPES:
        return False
    if cell.saved is None:
        return not cell.layer._stock_behavior.deviation(cell.layer)
    is_layer = not str(cell.kind).endswith("Cell")
    return is_layer or not cell.option("activity_regularizer")


def _has_hook(part: Part) -> bool:
    own = vars(part.layer) if part.saved is None else {}
    hooks = (name for name in own if name.endswith("_hooks") and own[name])
    return any(hooks) or bool({"call", "inner_loop"} & own.keys())


def _arguments(layer: Part, cell: Part) -> dict[str, Any]:
    """Returns what the table of rules asks about one cell of a layer."""
    found = {"cell_type": CELL_TYPES[cell.kind]}
    for part in (layer, cell):
        found |= vars(part.layer) if part.saved is None else part.saved
        for rule in cudnn_rules.RULES:
            if (value := part.option(rule.argument)) is not None:
                found[rule.argument] = value
    return found


def _is_activation_layer(value: Any) -> bool:
    return type(value).__module__ == "keras.src.layers.activations.activation"


def _is_in_another_form(part: Part, name: str) -> bool:
    value = part.option(name)
    # An `Activation` layer may also add a loss, or have a hook.
    for child in part.children:
        if child.layer is value and (
            child.option("activity_regularizer") or _has_hook(child)
        ):
            return False
    plain = cudnn_rules.activation_name(value)
    return plain is not None and _written(part, name) != plain


def _written(part: Part, name: str) -> Any:
    """Returns an argument as plain data, in the form that the user gave it."""
    value = part.option(name)
    if part.saved is None:
        return _name_of(value) if callable(value) else value
    saved = part.entry["config"].get(name)
    if isinstance(saved, dict):
        if saved.get("class_name") == "Activation" and value != "Activation":
            return f"Activation({value})"
        if saved.get("class_name") == "function" and " " not in value:
            return f"{saved.get('module')}.{value}"
    return value


def _name_of(function: Any) -> str:
    if _is_activation_layer(function):
        return f"Activation({_name_of(function.activation)})"
    name = getattr(function, "__name__", type(function).__name__)
    home = getattr(function, "__module__", None) or ""
    return name if home.startswith("keras.src.activ") else f"{home}.{name}"
