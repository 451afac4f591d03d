"""Lets a layer on torch use the `Spec` of its last call again.

Describing a call takes the host longer than a small layer takes a GPU. Testing
that nothing has changed since the last call is several times faster.
"""

import operator
from collections.abc import Iterable
from collections.abc import Sequence
from itertools import chain
from typing import Any

from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.adapter import machine_blockers
from keras.src.backend.common.recurrent.spec import STATE_COUNTS
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.layers.rnn.glue.builtin_cell import STEP
from keras.src.layers.rnn.glue.builtin_cell import starts_from_zeros
from keras.src.layers.rnn.stock_behavior import HOOKS
from keras.src.layers.rnn.stock_behavior import StockBehavior

# A repeated call does without these methods of its layer.
_SKIPPED = ("inner_loop", "get_initial_state")
# A program may take turns between modes, such as with gradients and without.
_MOST_SPECS = 4


def repeatable(cls: Any) -> Any:
    """Marks `LSTM` and `GRU`, so that a subclass's overrides can be told."""
    cls._stock_steps = StockBehavior(cls, _SKIPPED)
    return cls


class LastCall:
    """The specs of a layer's last unmasked calls, and all they came from."""

    # One snapshot of the layer, and a spec for each of its latest settings.
    _kept: tuple["_Snapshot", list[tuple[Any, Spec]]] | None = None

    def __reduce__(self) -> Any:
        # A copy of the layer starts afresh.
        return LastCall, ()

    def keep(self, layer: Any, spec: Spec, inputs: Tensor) -> None:
        """Does nothing unless this is an eager call on plain tensors."""
        if not spec.has_values or spec.needs_cell or spec.is_empty:
            return
        # `torch.nn.DataParallel` makes a new shallow copy for every call.
        if vars(layer).get("_is_replica"):
            return
        if not (circumstances := get_table().circumstances(inputs)):
            return
        if len(spec.records) == 1 and not _is_plain(layer, spec):
            return
        settings = (circumstances, spec.training, _switches(spec))
        snapshot, specs = _Snapshot(layer), [(settings, spec)]
        if self._kept and snapshot.equals(self._kept[0]):
            specs += self._kept[1][: _MOST_SPECS - 1]
        self._kept = (snapshot, specs)

    def recall(
        self,
        layer: Any,
        inputs: Tensor,
        states: Sequence[Tensor],
        training: bool,
    ) -> Spec | None:
        """Returns this call's spec, if it is the last one but for its size."""
        circumstances = get_table().circumstances(inputs)
        # A trace that read what was kept would be redone when that changes.
        if circumstances is None or self._kept is None:
            return None
        snapshot, specs = self._kept
        now = (circumstances, bool(training), _switches(specs[0][1]))
        for settings, spec in specs:
            if settings == now:
                break
        else:
            return None
        if snapshot.layer is not layer or not snapshot.holds():
            return None
        batch, steps, features = inputs.shape
        if features != spec.features or not batch or not steps:
            return None
        if states:
            count = STATE_COUNTS[spec.cell_type] * len(spec.records)
            shapes = [getattr(state, "shape", None) for state in states]
            if shapes != [(batch, spec.units)] * count:
                return None
        if batch == spec.batch and steps == spec.steps:
            return spec
        return spec._replace(batch=batch, steps=steps)


def _is_plain(layer: Any, spec: Spec) -> bool:
    """Whether `RNN.call` does nothing for this call that `repeat` omits."""
    cell = layer.cell
    return (
        not cell.recurrent_dropout
        # Without `reset_after`, adding a hook to all modules changes the spec.
        # The snapshot would not see that.
        and spec.reset_after
        and spec.dtype == cell.compute_dtype == layer.compute_dtype
        and starts_from_zeros(cell)
        and not layer._stock_steps.overridden(layer)
    )


def _switches(spec: Spec) -> Any:
    machine = machine_blockers(spec.cell_type, spec.dtype)
    return machine, config.x64_mode(), backend.rnn.is_config_cudnn_compatible


class _Snapshot:
    """Notices a new attribute, hook or method, in a layer or its sublayers."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.parts = parts = layer._flatten_layers()
        # A `torch.nn.Module` keeps its sublayers apart from other attributes.
        dicts = [d for x in parts for d in (vars(x), vars(x)["_modules"])]
        # These views follow their dictionaries, so they are made only once.
        self.views = [each.values() for each in dicts]
        self.sized = dicts + [vars(x)[name] for x in parts for name in HOOKS]
        self.method_readers = []
        for cls in dict.fromkeys(map(type, parts)):
            names = [name for name in STEP + _SKIPPED if hasattr(cls, name)]
            self.method_readers.append((operator.attrgetter(*names), cls))
        # A cell's dropout mask is reset to `None` at the end of this call.
        self.attributes = [
            None if name == "_dropout_mask" else value
            for each in dicts
            for name, value in each.items()
        ]
        self.outline = self._read_outline()

    def _read_outline(self) -> Any:
        methods = [read(cls) for read, cls in self.method_readers]
        return methods, list(map(type, self.parts)), list(map(len, self.sized))

    def holds(self) -> bool:
        return self._matches(chain(*self.views), self._read_outline())

    def equals(self, other: "_Snapshot") -> bool:
        return self._matches(other.attributes, other.outline)

    def _matches(self, attributes: Iterable[Any], outline: Any) -> bool:
        # `==` would compare the values of a tensor that has been replaced.
        is_same = all(map(operator.is_, attributes, self.attributes))
        return is_same and outline == self.outline
