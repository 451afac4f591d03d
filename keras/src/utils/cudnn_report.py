"""Reports which layers of a model can use cuDNN, without running it."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from keras.src.api_export import get_name_from_symbol
from keras.src.api_export import keras_export
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.layers.layer import Layer
from keras.src.saving import saved_architecture
from keras.src.utils import architecture
from keras.src.utils import cudnn_report_view
from keras.src.utils import cudnn_verdict
from keras.src.utils import lost_masks
from keras.src.utils.architecture import Part
from keras.src.utils.cudnn_verdict import LayerReport
from keras.src.utils.lost_masks import LostMask

_NOT_BUILT = Blocker(
    "config",
    "not_built",
    "It is not built, and its build() may create recurrent layers.",
    "Call the model once, or build it, first.",
)
_CUSTOM = Blocker(
    "config",
    "not_examined",
    "It is a custom class, whose code the file does not hold.",
    "Load the model, and pass it to keras.utils.explain_cudnn().",
)


@dataclasses.dataclass(frozen=True)
class NotExamined:
    """A layer or a model that may hold recurrent layers out of sight."""

    path: str
    layer_type: str
    reason: Blocker

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "reason": self.reason._asdict()}


@dataclasses.dataclass(frozen=True, repr=False)
class CudnnReport:
    """The result of `keras.utils.explain_cudnn()`."""

    name: str
    backend: str
    machine_blockers: list[Blocker]
    layers: list[LayerReport]
    cell_layers: list[LayerReport]
    other_layers: list[LayerReport]
    not_examined: list[NotExamined]
    assumes_gpu: bool
    lost_masks: list[LostMask]
    masks_not_followed: list[str]

    @property
    def recurrent_layers(self) -> list[LayerReport]:
        return self.layers + self.cell_layers + self.other_layers

    def to_dict(self) -> dict[str, Any]:
        """Returns the report as data that `json.dumps` accepts."""
        return {
            "name": self.name,
            "backend": self.backend,
            "assumes_gpu": self.assumes_gpu,
            "machine_blockers": [b._asdict() for b in self.machine_blockers],
            "layers": [entry.to_dict() for entry in self.layers],
            "cell_layers": [entry.to_dict() for entry in self.cell_layers],
            "other_layers": [entry.to_dict() for entry in self.other_layers],
            "not_examined": [entry.to_dict() for entry in self.not_examined],
            "lost_masks": [dataclasses.asdict(m) for m in self.lost_masks],
            "masks_not_followed": list(self.masks_not_followed),
        }

    def raise_if_incompatible(self, strict: bool = False) -> None:
        """Raises if the arguments of any `LSTM` or `GRU` rule out cuDNN.

        The verdict is the same on every machine. A layer with
        `use_cudnn=False` has opted out, and passes. It also raises if a part
        was not examined, and the rest has no recurrent layer.

        Args:
            strict: Whether to raise unless every part was examined, and every
                recurrent layer would reach cuDNN on an NVIDIA GPU with the
                report's backend, in both training and inference.
        """
        name = cudnn_report_view.printable(self.name)
        if strict:
            subject = (
                f"'{name}' may not run wholly on cuDNN with {self.backend}"
            )
            advice = "Without strict, only LSTM and GRU arguments are checked."
            found = [
                (entry.path, blocker)
                for entry in self.recurrent_layers
                for blocker in _strict_blockers(entry)
            ]
        else:
            subject = f"'{name}' has layers that cannot use cuDNN"
            advice = (
                "Pass use_cudnn=False to a layer that is meant to do without."
            )
            found = [
                (entry.path, blocker)
                for entry in self.layers
                for blocker in entry.blockers
                if entry.use_cudnn and blocker.kind == "config"
            ]
        if strict or not self.recurrent_layers:
            found += [(entry.path, entry.reason) for entry in self.not_examined]
        if not self.recurrent_layers:
            subject = f"'{name}' could not be examined"
            advice = "A model does not pass as empty while a part is unknown."
        if found:
            blockers = [_at(path, blocker) for path, blocker in found]
            raise cudnn.blocked_error(subject, blockers, advice)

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
def explain_cudnn(
    model_or_layer: Any, backend: str | None = None
) -> CudnnReport:
    """Reports whether each recurrent layer uses cuDNN, and if not, why.

    It needs no GPU, and neither builds nor runs the model. A layer that the
    model only creates in `build()` appears once the model is built.

    Args:
        model_or_layer: A Keras model or layer, the path of a `.keras` file or
            folder or of an `.h5` file, or `to_json()` output, from Keras 2.0
            on. Only a file's architecture is read, up to 32 MiB, 10,000 layers
            and 32 levels: no weights, no custom objects and no code.
        backend: `"jax"`, `"tensorflow"` or `"torch"`, for the verdict of that
            backend on an NVIDIA GPU. It need not be installed. By default the
            verdict is this machine's.

    Returns:
        A report, with:
        - `layers`: an entry for each distinct `LSTM` or `GRU`, with its
            `path`, `blockers`, the `costs` of their fixes, `uses_cudnn`,
            `would_use_with_gpu`, `last_runtime`, and a verdict each for
            `training` and `inference` that says what it `runs_on`.
        - `cell_layers`: the same for each `RNN` of `LSTMCell` or `GRUCell`.
        - `other_layers`: the same for any other recurrent layer.
        - `not_examined`: the parts that may hide recurrent layers.
        - `lost_masks`: for each layer that reads padding as data, where its
            mask ended. `masks_not_followed` has the custom code where one may.
        - `summary()`, which prints it, and `to_dict()`.
        - `raise_if_incompatible(strict=False)`, a gate for tests.

    Example:

    >>> model = keras.Sequential([keras.layers.LSTM(8, activation="relu")])
    >>> report = keras.utils.explain_cudnn(model)
    >>> report.layers[0].blockers[0].fix
    "Use activation='tanh'."
    """
    if backend not in (None, *limits.BY_BACKEND):
        raise ValueError(
            f"Argument `backend` must be one of {tuple(limits.BY_BACKEND)}, "
            f"which have cuDNN, or None. Received: backend={backend!r}"
        )
    root = _architecture_of(model_or_layer)
    layers: list[LayerReport] = []
    cell_layers: list[LayerReport] = []
    other_layers: list[LayerReport] = []
    not_examined = []
    inside_a_layer: set[Part] = set()
    for part in root.walk():
        if part.kind in architecture.RECURRENT:
            kinds = {cell.kind for cell in cudnn_verdict.cells_of(part)}
            group = (
                cell_layers if kinds & {"LSTMCell", "GRUCell"} else other_layers
            )
            group = layers if part.kind in ("LSTM", "GRU") else group
            group.append(cudnn_verdict.explain_layer(part, backend))
            inside_a_layer.update(part.walk())
        elif part not in inside_a_layer and (reason := _why_unknown(part)):
            not_examined.append(NotExamined(part.path, part.type_name, reason))
    lost, not_followed = lost_masks.find(root)
    return CudnnReport(
        name=root.path,
        backend=backend or config.backend(),
        machine_blockers=[] if backend else cudnn_verdict.machine_blockers(),
        layers=layers,
        cell_layers=cell_layers,
        other_layers=other_layers,
        not_examined=not_examined,
        assumes_gpu=backend is not None,
        lost_masks=lost,
        masks_not_followed=[part.path for part in not_followed],
    )


def _architecture_of(source: Any) -> Part:
    if isinstance(source, Layer):
        return architecture.from_layer(source)
    if isinstance(source, (str, os.PathLike)):
        return saved_architecture.from_file(source)
    raise ValueError(
        "`explain_cudnn` expects a Keras model or layer instance, or a path. "
        f"Received: model_or_layer={source!r} (of type {type(source).__name__})"
    )


def _why_unknown(part: Part) -> Blocker | None:
    if part.saved is not None:
        return None if part.kind else _CUSTOM
    layer = part.layer
    if layer is None or layer.built or part.kind not in (None, "Sequential"):
        return None
    builder = next(c for c in type(layer).__mro__ if "build" in vars(c))
    return None if get_name_from_symbol(builder) else _NOT_BUILT


def _strict_blockers(entry: LayerReport) -> list[Blocker]:
    opted_out = [cudnn_verdict.OPTED_OUT] if entry.use_cudnn is False else []
    return opted_out + list(filter(cudnn_verdict.stops_any_gpu, entry.blockers))


def _at(path: str, blocker: Blocker) -> Blocker:
    message = cudnn_report_view.printable(f"{path}: {blocker.message}")
    return blocker._replace(message=message)
