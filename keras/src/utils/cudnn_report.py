"""Reports which layers of a model can use cuDNN, without running it."""

import dataclasses
from collections.abc import Callable
from collections.abc import Iterator
from typing import Any

from keras.src.api_export import keras_export
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.layers.layer import Layer
from keras.src.layers.rnn import cudnn_rules
from keras.src.layers.rnn.gru import GRUCell
from keras.src.layers.rnn.lstm import LSTMCell
from keras.src.layers.rnn.rnn import RNN
from keras.src.utils import cudnn_report_view

_CURED_BY_A_GPU = {"no_gpu", "no_cuda", "not_nvidia", "amd_gpu"}


@dataclasses.dataclass(frozen=True)
class LayerReport:
    """The verdict on one layer.

    `uses_cudnn` and `would_use_with_gpu` hold for the calls that meet
    `input_conditions`. `note` explains a layer that does not ask for cuDNN.
    `tuning` has the `winner`, `timings_ms`, `dropped` and `seconds` of the
    layer's last autotuned call.
    """

    path: str
    layer_type: str
    use_cudnn: bool | str | None
    uses_cudnn: bool
    would_use_with_gpu: bool
    blockers: list[Blocker]
    input_conditions: list[str]
    note: str | None
    last_runtime: str | None
    tuning: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        blockers = [blocker._asdict() for blocker in self.blockers]
        return {**dataclasses.asdict(self), "blockers": blockers}


@dataclasses.dataclass(frozen=True, repr=False)
class CudnnReport:
    """The result of `keras.utils.explain_cudnn()`."""

    name: str
    backend: str
    machine_blockers: list[Blocker]
    layers: list[LayerReport]
    cell_layers: list[LayerReport]

    def to_dict(self) -> dict[str, Any]:
        """Returns the report as data that `json.dumps` accepts."""
        return {
            "name": self.name,
            "backend": self.backend,
            "machine_blockers": [b._asdict() for b in self.machine_blockers],
            "layers": [entry.to_dict() for entry in self.layers],
            "cell_layers": [entry.to_dict() for entry in self.cell_layers],
        }

    def raise_if_incompatible(self) -> None:
        """Raises if the arguments of any layer rule out cuDNN.

        The verdict is the same on every machine. A layer with
        `use_cudnn=False` has opted out, and passes.
        """
        blockers = [
            blocker._replace(message=f"{entry.path}: {blocker.message}")
            for entry in self.layers
            for blocker in entry.blockers
            if entry.use_cudnn and blocker.kind == "config"
        ]
        if blockers:
            raise cudnn.blocked_error(
                f"'{self.name}' has layers that cannot use cuDNN",
                blockers,
                "Pass use_cudnn=False to a layer that is meant to do without.",
            )

    def summary(
        self,
        line_length: int | None = None,
        print_fn: Callable[[str], Any] | None = None,
    ) -> None:
        """Prints the report, to where `model.summary()` would print."""
        cudnn_report_view.show(self, line_length, print_fn)

    def __rich__(self) -> Any:
        return cudnn_report_view.render(self)

    def __repr__(self) -> str:
        return cudnn_report_view.to_text(self)


@keras_export("keras.utils.explain_cudnn")
def explain_cudnn(model_or_layer: Any) -> CudnnReport:
    """Reports whether each `LSTM` and `GRU` uses cuDNN, and if not, why.

    It needs no GPU, and neither builds nor runs the model. A layer that the
    model only creates in `build()` appears once the model is built.

    Args:
        model_or_layer: A Keras model or layer.

    Returns:
        A report, with:
        - `layers`: an entry for each distinct `LSTM` or `GRU`, with its
            `path`, `blockers`, `uses_cudnn`, `would_use_with_gpu` and
            `last_runtime`.
        - `cell_layers`: the same for each `RNN` of `LSTMCell` or `GRUCell`.
        - `summary()`, which prints it, and `to_dict()`.
        - `raise_if_incompatible()`, which raises if the arguments of any
            layer rule out cuDNN.

    Example:

    >>> model = keras.Sequential([keras.layers.LSTM(8, activation="relu")])
    >>> report = keras.utils.explain_cudnn(model)
    >>> report.layers[0].blockers[0].fix
    "Use activation='tanh'."
    """
    if not isinstance(model_or_layer, Layer):
        raise ValueError(
            "`explain_cudnn` expects a Keras model or layer instance. For a "
            "saved model, pass `keras.saving.load_model(path)`. Received: "
            f"model_or_layer={model_or_layer!r} (of type "
            f"{type(model_or_layer).__name__})"
        )
    machine_blockers = cudnn_rules.get_kernel().machine_blockers()
    layers, cell_layers = [], []
    for path, layer in _walk(model_or_layer):
        if not isinstance(layer, RNN):
            continue
        if layer._cell_type:
            layers.append(_explain_layer(path, layer, machine_blockers))
        elif cell_types := _cell_types(layer):
            cell_layers.append(_explain_cells(path, layer, cell_types))
    return CudnnReport(
        model_or_layer.name,
        config.backend(),
        machine_blockers,
        layers,
        cell_layers,
    )


def _walk(root: Layer) -> Iterator[tuple[str, Layer]]:
    # `layer.path` is `None` until the layer is built.
    pending, seen = [(root.name, root)], set()
    while pending:
        path, layer = pending.pop()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            children = reversed(layer._layers)
            pending += [(f"{path}/{child.name}", child) for child in children]


def _explain_layer(
    path: str, layer: RNN, machine_blockers: list[Blocker]
) -> LayerReport:
    blockers = cudnn_rules.config_blockers(layer) + machine_blockers
    blockers += cudnn_rules.kernel_blockers(layer)
    wanted, tuning = bool(layer.use_cudnn), layer._runtime_record.tuning
    with_gpu = wanted and all(b.code in _CURED_BY_A_GPU for b in blockers)
    conditions = ["is not empty", *cudnn_rules.get_kernel().input_conditions]
    if config.backend() == "torch" and layer.compute_dtype == "bfloat16":
        conditions.append(
            "has cuDNN 9.13 and compute capability 8 for bfloat16"
        )
    note = "use_cudnn=False turns cuDNN off. Pass use_cudnn='auto' to allow it."
    return LayerReport(
        path=path,
        layer_type=type(layer).__name__,
        use_cudnn=layer.use_cudnn if wanted else False,
        uses_cudnn=wanted and not blockers,
        would_use_with_gpu=with_gpu,
        blockers=blockers,
        input_conditions=conditions if with_gpu else [],
        note=None if wanted else note,
        last_runtime=layer.last_runtime,
        tuning=dataclasses.asdict(tuning) if tuning else None,
    )


def _cell_types(layer: RNN) -> list[str]:
    cells = getattr(layer.cell, "cells", [layer.cell])
    return [
        name
        for name, cell_class in (("LSTM", LSTMCell), ("GRU", GRUCell))
        if any(isinstance(cell, cell_class) for cell in cells)
    ]


def _explain_cells(path: str, layer: RNN, cell_types: list[str]) -> LayerReport:
    cells = ", ".join(f"{name}Cell" for name in cell_types)
    replacement = " and ".join(f"keras.layers.{name}" for name in cell_types)
    return LayerReport(
        path=path,
        layer_type=type(layer).__name__,
        use_cudnn=None,
        uses_cudnn=False,
        would_use_with_gpu=False,
        blockers=[],
        input_conditions=[],
        note=f"RNN({cells}) never uses cuDNN. Use {replacement}.",
        last_runtime=layer.last_runtime,
    )
