"""Collects the verdicts on all of a model's recurrent layers."""

import dataclasses
from typing import Any

from keras.src.backend.common.cudnn import Blocker
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report.architecture import RECURRENT
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
from keras.src.utils.cudnn_report.verdict import LayerReport


@dataclasses.dataclass(frozen=True)
class NotExamined:
    """A layer or a model that may hold recurrent layers out of sight."""

    path: str
    layer_type: str
    reason: Blocker

    def to_dict(self) -> dict[str, Any]:
        return verdict.to_data(self)


class Findings:
    """What there is to say about the model `root` on `machine`.

    It keeps plain data only, so it does not hold the model in memory.
    """

    # The attributes that `to_dict` returns.
    _DATA: tuple[str, ...] = (
        "name",
        "backend",
        "assumes_gpu",
        "machine_blockers",
        "layers",
        "cell_layers",
        "other_layers",
        "not_examined",
        "lost_masks",
        "masks_not_followed",
    )

    def __init__(self, root: Part, machine: NvidiaGpu) -> None:
        self.name = root.path
        self.file = root.file
        self.backend = machine.backend
        self.assumes_gpu = machine.is_assumed
        self.machine_blockers = machine.blockers()
        self.layers: list[LayerReport] = []
        self.cell_layers: list[LayerReport] = []
        self.other_layers: list[LayerReport] = []
        self.not_examined: list[NotExamined] = []
        # The path of each `Bidirectional`, with the paths of its two halves.
        self.halves: dict[str, list[str]] = {}
        # The paths of all that is, or lies inside, a class of the user's.
        self.in_custom_code: set[str] = set()
        found = lost_masks.find(root)
        self.lost_masks, self.masks_not_followed, masked, training = found

        inside_a_layer: set[Part] = set()
        is_compiled = machine.compiles(root)
        for part in root.walk():
            if part.is_custom:
                self.in_custom_code.update(p.path for p in part.walk())
            if part.kind == "Bidirectional":
                self.halves[part.path] = [half.path for half in part.children]
            if part.kind in RECURRENT:
                usage = machine.usage_of(part, is_compiled, part in masked)
                usage = usage._replace(always_trains=part in training)
                entry = verdict.explain_layer(part, machine, usage)
                self._group_of(part).append(entry)
                inside_a_layer.update(part.walk())
            elif part.why_unknown and part not in inside_a_layer:
                self.not_examined.append(
                    NotExamined(part.path, part.type_name, part.why_unknown)
                )

    def _group_of(self, part: Part) -> list[LayerReport]:
        if part.kind in ("LSTM", "GRU"):
            return self.layers
        if any(cell.kind in ("LSTMCell", "GRUCell") for cell in part.cells()):
            return self.cell_layers
        return self.other_layers

    @property
    def recurrent_layers(self) -> list[LayerReport]:
        return self.layers + self.cell_layers + self.other_layers

    def short_name(self, path: str) -> str:
        return path.removeprefix(f"{self.name}/")

    def to_dict(self) -> dict[str, Any]:
        """Returns the report as data that `json.dumps` accepts."""
        return {key: verdict.to_data(getattr(self, key)) for key in self._DATA}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Findings) and self.to_dict() == other.to_dict()
