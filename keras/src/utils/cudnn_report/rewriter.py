"""Makes a model's recurrent layers again, with arguments that cuDNN takes."""

import collections
import inspect
from typing import Any

import numpy as np

from keras.src import layers
from keras.src import models
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn_rules import RULES
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_report import layer_copy
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.conversion import Change
from keras.src.utils.cudnn_report.model_copy import ModelCopier
from keras.src.utils.cudnn_report.nvidia_gpu import argument_blockers

_LAYER_OF = {
    layers.LSTMCell: layers.LSTM,
    layers.GRUCell: layers.GRU,
    layers.SimpleRNNCell: layers.SimpleRNN,
}
_OF_THE_LOOP = (
    "return_sequences return_state go_backwards stateful unroll "
    "zero_output_for_mask activity_regularizer autocast name"
).split()


class Rewriter(ModelCopier):
    """Copies a model, and lists in `changes` what it made differently."""

    def __init__(
        self, root: Part, uncopied: dict[Part, str], retrain: bool
    ) -> None:
        super().__init__(root, uncopied)
        self.allowed = {
            r.argument: r.required
            for r in RULES
            if retrain or r.cost.keeps_predictions
        }
        self.changes: list[Change] = []
        self.rewritten: set[Part] = set()
        self.holders = collections.defaultdict(list)
        for part in root.walk():
            for child in part.children:
                self.holders[child].append(part)
        # Code of the user's may make a mask that nothing here can see.
        self.may_have_mask = any(
            lost_masks.makes_mask(part) or part.is_custom or part.option("mask")
            for part in root.walk()
        )

    def make(self, part: Part) -> Any:
        old, cells = part.layer, part.cells()
        if type(old) not in (layers.RNN, *_LAYER_OF.values()):
            return super().make(part)
        is_built_in = all(type(cell.layer) in _LAYER_OF for cell in cells)
        if not is_built_in or not all(map(_is_untouched, part.walk())):
            return super().make(part)
        self.rewritten.add(part)
        loop = {name: getattr(old, name) for name in _OF_THE_LOOP}
        loop["dtype"] = old.dtype_policy
        if type(old) in (layers.LSTM, layers.GRU):
            loop["use_cudnn"] = old.use_cudnn
        edits = self._edits(part)
        loop["unroll"] = edits.pop("unroll", old.unroll)
        with mask_propagation.scope(old.propagates_masks):
            if type(old) is not layers.RNN:
                return type(old)(**_arguments(old.cell, edits) | loop)
            if self._can_be_layers(part):
                return self._as_layers(part, edits, loop)
            return layers.RNN(self._cell(part.children[0], edits), **loop)

    def _edits(self, part: Part) -> dict[Any, Any]:
        """Records each change, and returns the new values.

        The key is `"unroll"`, or a cell's id with the name of its argument.
        """
        if not getattr(part.layer, "use_cudnn", True):
            return {}
        edits: dict[Any, Any] = {}
        for cell in part.cells():
            # Judge one cell of a stack at a time, as if it were alone.
            alone = Part(part.path, "RNN", "RNN", part.layer, children=[cell])
            for blocker in argument_blockers(alone, training=True):
                name = blocker.code
                if name not in self.allowed:
                    continue
                owner = part if name == "unroll" else cell
                old = owner.option(name)
                new = self.allowed[name]
                is_layer = part.kind != "RNN" or len(part.cells()) == 1
                path = part.path if is_layer else owner.path
                is_safe = cudnn.cost_of(blocker).keeps_predictions
                change = Change(path, name, _shown(old, new), new, is_safe)
                if change not in self.changes:
                    self.changes.append(change)
                edits[name if owner is part else (id(cell.layer), name)] = new
        return edits

    def _can_be_layers(self, part: Part) -> bool:
        """Whether `LSTM` and `GRU` layers would take and give the same."""
        old, cells = part.layer, part.cells()
        if not getattr(old, "use_cudnn", True) or not all(
            cell.kind != "SimpleRNNCell"
            and len(self.holders[cell]) == 1
            and cell.layer.activity_regularizer is None
            for cell in cells
        ):
            return False
        if len({p.layer.dtype_policy.name for p in part.walk()}) > 1:
            return False
        if old.cell is cells[0].layer:
            return True
        # A stack nests its states, so nobody may pass them in or read them.
        calls = [node.arguments for node in old._inbound_nodes]
        if (
            old.return_state
            or old.stateful
            or any(
                len(call.args) != 1 or call.kwargs.keys() - {"mask", "training"}
                for call in calls
            )
        ):
            return False
        # Only in these two kinds of model does `calls` show every call.
        holders = {holder.kind for holder in self.holders[part]}
        if not holders or holders - {"Sequential", "Functional"}:
            return False
        # Unpatched Keras would not hand a mask from one layer to the next.
        is_given_mask = any(c.kwargs.get("mask") is not None for c in calls)
        return len(cells) == 1 or not (self.may_have_mask or is_given_mask)

    def _as_layers(
        self, part: Part, edits: dict[Any, Any], loop: dict[str, Any]
    ) -> Any:
        old, cells = part.layer, [cell.layer for cell in part.cells()]
        classes = [_LAYER_OF[type(cell)] for cell in cells]
        before = f"RNN({', '.join(type(cell).__name__ for cell in cells)})"
        after = " then ".join(cls.__name__ for cls in classes)
        self.changes.append(
            Change(part.path, "layer_type", before, after, True)
        )
        if len(cells) == 1:
            return classes[0](**_arguments(cells[0], edits) | loop)
        chain = models.Sequential(name=old.name)
        chain.dtype_policy = old.dtype_policy
        if cells[0].built:
            shape = (None, cells[0].kernel.shape[0])
            chain.add(layers.Input(shape, dtype=old.input_dtype))
        for index, (cls, cell) in enumerate(zip(classes, cells)):
            own = loop | {"name": f"{old.name}_{index}"}
            own["go_backwards"] = old.go_backwards and index == 0
            if index < len(cells) - 1:
                own |= {"return_sequences": True, "activity_regularizer": None}
            layer = cls(**_arguments(cell, edits) | own)
            if index < len(cells) - 1:
                # A mask that a caller passes must still reach every cell.
                mask_propagation.remember(layer)
            chain.add(layer)
        return chain

    def _cell(self, part: Part, edits: dict[Any, Any]) -> Any:
        """Cells go through `copies`, so that a shared one stays shared."""
        old = part.layer
        if part not in self.copies:
            common = {"name": old.name, "dtype": old.dtype_policy}
            common["activity_regularizer"] = old.activity_regularizer
            if part.kind == "StackedRNNCells":
                cells = [self._cell(child, edits) for child in part.children]
                self.copies[part] = layers.StackedRNNCells(cells, **common)
            else:
                self.copies[part] = type(old)(**_arguments(old, edits) | common)
        return self.copies[part]

    def fill(self, part: Part, new: Any) -> None:
        super().fill(part, new)
        if part not in self.rewritten:
            return
        made = new.layers if isinstance(new, models.Sequential) else [new]
        cells = [c for x in made for c in getattr(x.cell, "cells", [x.cell])]
        for source, target in zip(part.cells(), cells):
            _carry_weights(source.layer, target)
            layer_copy.copy_settings(source.layer, target)
        for layer in made:
            layer._trainable = part.layer.trainable
        layer_copy.copy_states(part.layer, new)


def _shown(old: Any, new: Any) -> Any:
    """Returns an argument's old value as plain data."""
    if isinstance(old, layers.Activation):
        return _shown(old.activation, None)
    if not callable(old):
        return old
    name = getattr(old, "__name__", type(old).__name__)
    return f"{old.__module__}.{name}" if name == new else name


def _is_untouched(part: Part) -> bool:
    """Whether a layer made from its arguments would compute what it does."""
    stock = getattr(part.layer, "_stock_behavior", None)
    replaced = {"call", "inner_loop"} & vars(part.layer).keys()
    deviation = stock and stock.deviation(part.layer)
    return not (part.is_custom or replaced or deviation)


def _arguments(cell: Any, edits: dict[Any, Any]) -> dict[str, Any]:
    """Reads a cell's arguments from its attributes, which need no config."""
    names = inspect.signature(type(cell).__init__).parameters.keys()
    found = {n: getattr(cell, n) for n in names - {"self", "kwargs"}}
    if hasattr(cell, "implementation"):
        # Recurrent dropout forces 1, and the constructor does so again.
        is_forced = cell.recurrent_dropout > 0
        found["implementation"] = 2 if is_forced else cell.implementation
    return found | {
        name: edits[id(cell), name]
        for name in found
        if (id(cell), name) in edits
    }


def _carry_weights(old: Any, new: Any) -> None:
    if not old.built:
        return
    for name in ("kernel", "recurrent_kernel", "bias"):
        if (target := getattr(new, name)) is not None:
            value = layer_copy.to_numpy(getattr(old, name))
            if value.ndim < target.ndim:
                # With reset_after=True a GRU has a second, recurrent bias.
                value = np.stack([value, np.zeros_like(value)])
            target.assign(value)
