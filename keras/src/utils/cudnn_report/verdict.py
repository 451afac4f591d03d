"""The verdict on each recurrent layer, and the findings on a whole model."""

import dataclasses
from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report import nvidia_gpu
from keras.src.utils.cudnn_report.architecture import RECURRENT
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import Answer
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
from keras.src.utils.cudnn_report.nvidia_gpu import Usage
from keras.src.utils.cudnn_report.nvidia_gpu import argument_blockers

GENERIC_LOOP = "the generic loop"
OPTED_OUT = Blocker(
    "config",
    "use_cudnn",
    "use_cudnn=False turns cuDNN off.",
    "Pass use_cudnn='auto' to allow it.",
)
_FASTER_LOOP = (
    "It gets a mask, so in inference JAX runs a loop, which is faster there "
    "than cuDNN."
)
_NEVER_TRAINS = (
    "The model calls it or an earlier layer with training=False, so even fit "
    "runs it as in inference, without dropout."
)
_CURED_BY_A_GPU = {"no_gpu", "no_cuda", "not_nvidia", "amd_gpu"}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What an ordinary call gets, in training or in inference.

    `is_slow` is false if the call runs on cuDNN, on another GPU kernel, or on
    a loop that was chosen because it is faster.
    """

    uses_cudnn: bool
    would_use_with_gpu: bool
    blockers: list[Blocker]
    runs_on: str
    is_slow: bool


@dataclasses.dataclass(frozen=True)
class LayerReport:
    """The verdict on one layer.

    `uses_cudnn` and `would_use_with_gpu` are true if they hold in both
    `training` and `inference`, for the calls that meet `input_conditions`.
    `costs` has the cost of each blocker's fix, by the blocker's code. If cuDNN
    has no kernel for this type of layer, `equivalent` is the nearest that has
    one. `note` explains a layer that does not ask for cuDNN. `tuning` has the
    `winner`, `timings_ms`, `dropped` and `seconds` of its last autotuned call.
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
    tuning: dict[str, Any] | None
    training: Verdict
    inference: Verdict
    costs: dict[str, str]
    equivalent: str | None

    @property
    def is_slow(self) -> bool:
        """Whether it is slow now, or has a blocker that `fit` never meets."""
        met = self.training.blockers + self.inference.blockers
        has_more = any(blocker not in met for blocker in self.blockers)
        return self.training.is_slow or self.inference.is_slow or has_more

    def to_dict(self) -> dict[str, Any]:
        return to_data(self)


def to_data(value: Any) -> Any:
    """Returns `value` as the lists and dicts that `json.dumps` accepts."""
    if isinstance(value, Blocker):
        return value._asdict()
    if dataclasses.is_dataclass(value):
        return {name: to_data(item) for name, item in vars(value).items()}
    return list(map(to_data, value)) if isinstance(value, list) else value


def stops_any_gpu(blocker: Blocker) -> bool:
    return blocker.code not in _CURED_BY_A_GPU


def stops_every_backend(blocker: Blocker) -> bool:
    is_backends_own = blocker.code in ("dtype", "no_kernel")
    return blocker.kind == "config" and not is_backends_own


def explain_layer(
    part: Part, machine: NvidiaGpu, usage: Usage = Usage()
) -> LayerReport:
    use_cudnn = part.option("use_cudnn")
    if hasattr(part.layer, "use_cudnn") and not use_cudnn:
        use_cudnn = False
    if_trained, inference = (
        _verdict(part, machine, usage, is_training, use_cudnn is not False)
        for is_training in (True, usage.always_trains)
    )
    training = inference if usage.never_trains else if_trained
    # Older versions of Keras 3 saved `training=False` with every call, and then
    # ignored it. So that alone must not get a layer's arguments past a gate.
    blockers = list(dict.fromkeys(if_trained.blockers + inference.blockers))
    may_use = training.would_use_with_gpu or inference.would_use_with_gpu
    has_no_kernel = any(b.code in ("layer_type", "no_kernel") for b in blockers)
    has_equivalent = has_no_kernel and machine.backend in cudnn.KERNELS
    is_faster = if_trained.would_use_with_gpu and machine.prefers_loop(
        part, usage.always_trains, usage
    )
    record = getattr(part.layer, "_runtime_record", None)
    return LayerReport(
        path=part.path,
        layer_type=part.type_name,
        use_cudnn=use_cudnn,
        uses_cudnn=training.uses_cudnn and inference.uses_cudnn,
        would_use_with_gpu=(
            training.would_use_with_gpu and inference.would_use_with_gpu
        ),
        blockers=blockers,
        input_conditions=machine.conditions(part) if may_use else [],
        note=_note(part, use_cudnn) or _call_note(part, usage, is_faster),
        last_runtime=record and record.runtime,
        tuning=record and record.tuning and dataclasses.asdict(record.tuning),
        training=training,
        inference=inference,
        costs={each.code: cudnn.cost_of(each).level for each in blockers},
        equivalent=_equivalent(part, machine) if has_equivalent else None,
    )


def _verdict(
    part: Part,
    machine: NvidiaGpu,
    usage: Usage,
    training: bool,
    is_allowed: bool,
) -> Verdict:
    answer = machine.answer(part, training, usage)
    if answer is None:
        names = dict.fromkeys(cell.type_name for cell in part.cells())
        of = f" of {', '.join(names)}" if part.kind == "RNN" else ""
        message = f"cuDNN cannot run this {part.type_name}{of}."
        fix = f"The nearest that it runs is {_equivalent(part, machine)}."
        own = Blocker("config", "layer_type", message, fix)
        answer = Answer([own, *argument_blockers(part, training)], GENERIC_LOOP)
    reworded = (
        nvidia_gpu.COMPILED_REASONS.get(b.code, b) for b in answer.blockers
    )
    blockers = list(dict.fromkeys(reworded))
    if not is_allowed:
        return Verdict(False, False, blockers, GENERIC_LOOP, is_slow=True)
    is_blocked = any(map(stops_any_gpu, blockers))
    if not is_blocked and machine.prefers_loop(part, training, usage):
        runs_on = GENERIC_LOOP if answer.uses_cudnn else answer.runs_on
        return Verdict(False, False, blockers, runs_on, is_slow=bool(blockers))
    # A layer that already gets another GPU kernel would keep that one.
    is_open = answer.is_slow and not is_blocked
    return Verdict(
        uses_cudnn=answer.uses_cudnn,
        would_use_with_gpu=answer.uses_cudnn or is_open,
        blockers=blockers,
        runs_on=answer.runs_on,
        is_slow=answer.is_slow,
    )


def _note(part: Part, use_cudnn: object) -> str | None:
    if use_cudnn is False:
        return f"{OPTED_OUT.message} {OPTED_OUT.fix}"
    if part.saved is not None and part.type_name == f"CuDNN{part.kind}":
        return (
            f"Stock Keras 3 has no {part.type_name}, and cannot load this "
            f"model. This build loads the layer as {part.kind}, and "
            "keras-cudnn --fix writes a file that both can load."
        )
    return None


def _call_note(part: Part, usage: Usage, is_faster: bool) -> str | None:
    has_dropout = any(
        cell.option("dropout") or cell.option("recurrent_dropout")
        for cell in part.cells()
    )
    notes = [_FASTER_LOOP] if is_faster else []
    if usage.never_trains and (has_dropout or is_faster):
        notes.insert(0, _NEVER_TRAINS)
    return " ".join(notes) or None


def _equivalent(part: Part, machine: NvidiaGpu) -> str:
    if (kind := str(part.kind)).startswith("ConvLSTM"):
        return f"LSTM, after TimeDistributed(Conv{kind[-2:]}) and pooling"
    kernel = cudnn.KERNELS.get(machine.backend)
    has_gru = not kernel or "gru" in kernel.cell_types
    names = []
    for cell in part.cells():
        name = "GRU" if cell.kind in ("GRU", "GRUCell") and has_gru else "LSTM"
        units = cell.option("units")
        names.append(f"{name}({units})" if type(units) is int else name)
    return " then ".join(names)


@dataclasses.dataclass(frozen=True)
class NotExamined:
    """A layer or a model that may hold recurrent layers out of sight."""

    path: str
    layer_type: str
    reason: Blocker

    def to_dict(self) -> dict[str, Any]:
        return to_data(self)


class Findings:
    """What there is to say about the model `root` on `machine`.

    It keeps plain data only, so it does not hold the model in memory.
    """

    # The call or the command that would convert the model, if that would help.
    how_to_convert: str | None = None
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
        self.foreign_format = root.foreign_format
        self.backend = machine.backend
        self.assumes_gpu = machine.is_assumed
        self.machine_blockers = machine.blockers()
        self.layers: list[LayerReport] = []
        self.cell_layers: list[LayerReport] = []
        self.other_layers: list[LayerReport] = []
        self.not_examined: list[NotExamined] = []
        # Their functions may call a layer that is no part of the model.
        self.lambdas = [p.path for p in root.walk() if p.type_name == "Lambda"]
        # The path of each `Bidirectional`, with the paths of its two halves.
        self.halves: dict[str, list[str]] = {}
        # The paths of all that is, or lies inside, a class of the user's.
        self.in_custom_code: set[str] = set()
        flow = lost_masks.find(root)
        self.lost_masks, self.masks_not_followed = flow.lost, flow.not_followed

        inside_a_layer: set[Part] = set()
        is_compiled = machine.compiles(root)
        for part in root.walk():
            if part.is_custom:
                self.in_custom_code.update(p.path for p in part.walk())
            if part.kind == "Bidirectional":
                self.halves[part.path] = [half.path for half in part.children]
            if part.kind in RECURRENT:
                usage = machine.usage_of(part, is_compiled, part in flow.masked)
                modes = flow.training.get(part, set())
                usage = usage._replace(
                    always_trains=True in modes, never_trains=modes == {False}
                )
                entry = explain_layer(part, machine, usage)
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
        return {key: to_data(getattr(self, key)) for key in self._DATA}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Findings) and self.to_dict() == other.to_dict()
