"""Judges a live layer by the decision that a real call of it would get."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src import layers
from keras.src.api_export import get_symbol_from_name
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.dtypes import canonicalize_dtype
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.adapter import machine_blockers
from keras.src.backend.common.recurrent.select import description_of
from keras.src.backend.common.recurrent.select import is_slow
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.layers.layer import Layer
from keras.src.layers.rnn.glue import describe
from keras.src.layers.rnn.glue import plain_cells
from keras.src.models.model import Model
from keras.src.trainers.trainer import model_supports_jit
from keras.src.utils.cudnn_report import nvidia_gpu
from keras.src.utils.cudnn_report import saved_architecture
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import CELL_TYPES
from keras.src.utils.cudnn_report.nvidia_gpu import Answer
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
from keras.src.utils.cudnn_report.nvidia_gpu import Usage


class OtherMachine(NvidiaGpu):
    """Also sees what only a live layer shows, such as a replaced method."""

    def layer_blockers(
        self, part: Part, training: bool
    ) -> list[Blocker] | None:
        if part.layer is None:
            return super().layer_blockers(part, training)
        if specs := _specs(part, training):
            found = [blocker for spec in specs for blocker in spec.blockers]
            return list(filter(verdict.stops_every_backend, found))
        return None

    def dtype_of(self, cell: Part) -> str:
        if self.backend == config.backend():
            return canonicalize_dtype(cell.option("compute_dtype"))
        return super().dtype_of(cell)


class ThisMachine(NvidiaGpu):
    """The backend that is running, and the devices that it sees."""

    is_assumed = False

    def __init__(self) -> None:
        super().__init__(config.backend())

    def blockers(self) -> list[Blocker]:
        return machine_blockers()

    def compiles(self, root: Part) -> bool:
        if self.blockers() or not nvidia_gpu.asks_to_compile(
            root, self.backend
        ):
            return super().compiles(root)
        if isinstance(model := root.layer, Model):
            # Reading `jit_compile` would settle it, before all layers exist.
            if model._jit_compile is None:
                return model._resolve_auto_jit_compile()
            return bool(model._jit_compile)
        # Op determinism or a distribution strategy may rule out any model.
        empty = Model(name="saved")
        is_auto = root.jit_compile == "auto"
        may = empty.jit_compile if is_auto else model_supports_jit(empty)
        return may and super().compiles(root)

    def layer_blockers(
        self, part: Part, training: bool
    ) -> list[Blocker] | None:
        return OtherMachine(self.backend).layer_blockers(part, training)

    def answer(
        self, part: Part, training: bool, usage: Usage = Usage()
    ) -> Answer | None:
        specs = _specs(part, training, **usage.overrides(self.backend))
        if not specs:
            return None
        blockers = [blocker for spec in specs for blocker in spec.blockers]
        if not _cells(part, needs_table=True):
            # The cells are fine, but this backend leaves them to the loop.
            missing = self.blockers() or [cudnn.no_kernel_blocker(self.backend)]
            return Answer(blockers + missing, verdict.GENERIC_LOOP)
        chosen = [select(spec, get_table().implementations) for spec in specs]
        # A stack gets the generic loop if any one of its cells does.
        if None in chosen:
            return Answer(blockers, verdict.GENERIC_LOOP)
        return Answer(
            blockers,
            " and ".join(dict.fromkeys(map(description_of, chosen))),
            uses_cudnn=all(x and x.runtime == "cudnn" for x in chosen),
            is_slow=any(map(is_slow, specs, chosen)),
        )

    def conditions(self, part: Part) -> list[str]:
        if self.backend not in limits.BY_BACKEND:
            return ["is not empty", "has no mask"]
        return super().conditions(part)


def _cells(part: Part, needs_table: bool) -> list[Any]:
    """Returns none if only the generic loop will do."""
    if part.layer is None:
        return []
    if part.kind in ("LSTM", "GRU"):
        return [part.layer.cell]
    return plain_cells.cells_of(part.layer, needs_table)


def _specs(part: Part, training: bool, **overrides: Any) -> list[Spec]:
    """Describes an ordinary call of each of the layer's cells."""
    layer: Any = part.layer
    specs = []
    for cell in _cells(part, needs_table=False):
        blockers = layer._cudnn_blockers(cell, training)
        specs.append(
            describe.make_spec(layer, cell, blockers, training, **overrides)
        )
    return specs


def add_twins(root: Part) -> None:
    """Gives each saved recurrent layer a live, unbuilt twin to ask about.

    Only a live layer can tell what it would run on with this machine's backend.
    The twin is made from the few plain arguments that decide that, so nothing
    that the file names is imported or called.
    """
    # Making a layer takes far longer than reading one.
    make = functools.cache(_built_in)
    for part in root.walk():
        if part.kind in ("LSTM", "GRU", "SimpleRNN", "RNN"):
            part.layer = _twin(part, make)


def _twin(part: Part, make: Callable[..., Layer]) -> Layer | None:
    """Returns `None` for a custom cell, and for a layer that holds one."""
    kind = str(part.kind)
    if kind not in (*CELL_TYPES, "RNN", "StackedRNNCells"):
        return None
    names = list(saved_architecture.DEFAULTS.get(kind, ()))
    arguments = {name: part.option(name) for name in names}
    arguments["dtype"] = part.option("compute_dtype")
    if not kind.endswith(("Cell", "Cells")):
        arguments["unroll"] = bool(part.option("unroll"))
        arguments["stateful"] = bool(part.option("stateful"))
    if kind in CELL_TYPES:
        return make(kind, units=part.option("units"), **arguments)
    cells = [_twin(child, make) for child in part.children]
    if not cells or None in cells:
        return None
    cell = cells[0] if kind == "RNN" else cells
    return getattr(layers, kind)(cell, name="saved", **arguments)


def _built_in(kind: str, **arguments: Any) -> Layer:
    for name in arguments.keys() & {"activation", "recurrent_activation"}:
        arguments[name] = _activation(arguments[name])
    # That layer would refuse to be made, and it runs as "auto" does.
    if arguments.get("use_cudnn") == "require_compatible":
        arguments["use_cudnn"] = "auto"
    return getattr(layers, kind)(seed=0, name="saved", **arguments)


def _activation(name: str) -> Callable[..., Any]:
    def custom(x: Any) -> Any:
        raise NotImplementedError(f"A saved activation is never run: {name!r}")

    custom.__name__ = name
    known = get_symbol_from_name(f"keras.activations.{name}")
    return known or custom
