"""The verdict on one recurrent layer, from the decision that a call gets."""

import dataclasses
from typing import Any

from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common import fix_costs
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.dtypes import BIT64_TO_BIT32_DTYPE
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.select import Decision
from keras.src.layers.rnn import dispatch
from keras.src.layers.rnn import plain_cells
from keras.src.layers.rnn.last_runtime import runtime_of
from keras.src.utils.architecture import Part

OPTED_OUT = Blocker(
    "config",
    "use_cudnn",
    "use_cudnn=False turns cuDNN off.",
    "Pass use_cudnn='auto' to allow it.",
)
_CURED_BY_A_GPU = {"no_gpu", "no_cuda", "not_nvidia", "amd_gpu"}
# What `limits` asks of a call, in words.
_CONDITIONS = {
    "jax": ("is on the GPU", "is not under vmap or export"),
    "tensorflow": ("is on the GPU", "is not compiled by XLA"),
    "torch": ("is on the GPU", "is not traced, compiled or transformed"),
}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What an ordinary call gets, in training or in inference."""

    uses_cudnn: bool
    would_use_with_gpu: bool
    blockers: list[Blocker]
    runs_on: str


@dataclasses.dataclass(frozen=True)
class LayerReport:
    """The verdict on one layer.

    `uses_cudnn` and `would_use_with_gpu` hold in both `training` and
    `inference`, for the calls that meet `input_conditions`. `costs` has the
    cost of each blocker's fix, by its code. `equivalent` is the nearest layer
    on cuDNN, if this type has no kernel. `note` explains a layer that does not
    ask for cuDNN. `tuning` has the `winner`, `timings_ms`, `dropped` and
    `seconds` of the layer's last autotuned call.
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
    costs: dict[str, fix_costs.Cost]
    equivalent: str | None

    def to_dict(self) -> dict[str, Any]:
        data = dataclasses.asdict(self)
        for each in (data, data["training"], data["inference"]):
            each["blockers"] = [b._asdict() for b in each["blockers"]]
        return data


def machine_blockers() -> list[Blocker]:
    return _kernel().machine_blockers()


def stops_any_gpu(blocker: Blocker) -> bool:
    return blocker.kind != "input" and blocker.code not in _CURED_BY_A_GPU


def cells_of(part: Part) -> list[Part]:
    """Returns the cells of a plain `RNN`, or else the layer itself."""
    if part.kind not in ("RNN", "StackedRNNCells") or not part.children:
        return [part]
    return [cell for child in part.children for cell in cells_of(child)]


def explain_layer(part: Part, target: str | None) -> LayerReport:
    """`target` is a backend on an NVIDIA GPU, or `None` for this machine."""
    layer: Any = part.layer
    use_cudnn = getattr(layer, "use_cudnn", None)
    if hasattr(layer, "use_cudnn") and not use_cudnn:
        use_cudnn = False
    training, inference = (
        _verdict(part, target, is_training, use_cudnn is not False)
        for is_training in (True, False)
    )
    blockers = list(dict.fromkeys(training.blockers + inference.blockers))
    may_use = training.would_use_with_gpu or inference.would_use_with_gpu
    has_no_kernel = any(b.code in ("layer_type", "no_kernel") for b in blockers)
    has_equivalent = (
        has_no_kernel and (target or config.backend()) in _CONDITIONS
    )
    tuning = layer._runtime_record.tuning if layer else None
    return LayerReport(
        path=part.path,
        layer_type=part.type_name,
        use_cudnn=use_cudnn,
        uses_cudnn=training.uses_cudnn and inference.uses_cudnn,
        would_use_with_gpu=(
            training.would_use_with_gpu and inference.would_use_with_gpu
        ),
        blockers=blockers,
        input_conditions=_conditions(layer, target) if may_use else [],
        note=_note(part, use_cudnn),
        last_runtime=runtime_of(layer),
        tuning=dataclasses.asdict(tuning) if tuning else None,
        training=training,
        inference=inference,
        costs={b.code: fix_costs.cost_of(b) for b in blockers},
        equivalent=_equivalent(part, target) if has_equivalent else None,
    )


def _decisions(part: Part, training: bool, is_here: bool) -> list[Decision]:
    """Returns none for a layer that only the generic loop can run."""
    layer: Any = part.layer
    if part.kind in ("LSTM", "GRU"):
        return [dispatch.decide(layer, training=training)]
    return (layer and plain_cells.decide(layer, training, is_here)) or []


def _verdict(
    part: Part, target: str | None, training: bool, is_allowed: bool
) -> Verdict:
    blockers, runs_on = [], []
    for decision in (decisions := _decisions(part, training, target is None)):
        if target is None:
            blockers += decision.blockers
            runs_on.append(decision.description)
        else:
            blockers += _on_a_gpu(decision, target)
            # Which one it is, only that backend's table can say.
            runs_on = ["a fallback" if blockers else "cuDNN"]
    if not decisions:
        names = dict.fromkeys(cell.type_name for cell in cells_of(part))
        of = f" of {', '.join(names)}" if part.kind == "RNN" else ""
        message = f"cuDNN cannot run this {part.type_name}{of}."
        fix = f"The nearest that it runs is {_equivalent(part, target)}."
        blockers = [Blocker("config", "layer_type", message, fix)]
    # A stack gets the generic loop if any of its cells does.
    needs_loop = target is None and any(d.chosen is None for d in decisions)
    if needs_loop or not decisions or not is_allowed:
        runs_on = ["the generic loop"]
    return Verdict(
        is_allowed and not blockers,
        is_allowed and not any(map(stops_any_gpu, blockers)),
        list(dict.fromkeys(blockers)),
        " and ".join(dict.fromkeys(runs_on)),
    )


def _on_a_gpu(decision: Decision, target: str) -> list[Blocker]:
    spec = decision.spec._replace(context=Context())
    if target != config.backend():
        # This backend may keep 64 bits where that one, by default, does not.
        dtype = BIT64_TO_BIT32_DTYPE.get(spec.dtype, spec.dtype)
        spec = spec._replace(dtype=dtype)
    own = [b for b in decision.blockers if b.kind == "config"]
    return own + limits.BY_BACKEND[target](spec)


def _note(part: Part, use_cudnn: object) -> str | None:
    if use_cudnn is False:
        return f"{OPTED_OUT.message} {OPTED_OUT.fix}"
    if part.saved is not None and part.type_name == f"CuDNN{part.kind}":
        return (
            f"Keras 3 has no {part.type_name}. Build the model with "
            f"{part.kind}({part.option('units')}), and call load_weights()."
        )
    return None


def _equivalent(part: Part, target: str | None) -> str:
    if (kind := str(part.kind)).startswith("ConvLSTM"):
        return f"LSTM, after TimeDistributed(Conv{kind[-2:]}) and pooling"
    refuses = limits.BY_BACKEND.get(target or config.backend())
    has_gru = not (refuses and refuses(Spec("gru", "float32", 1)))
    names = []
    for cell in cells_of(part):
        name = "GRU" if cell.kind == "GRUCell" and has_gru else "LSTM"
        units = cell.option("units")
        names.append(f"{name}({units})" if type(units) is int else name)
    return " then ".join(names)


def _kernel() -> CudnnKernel:
    return getattr(backend.rnn, "cudnn_kernel", CudnnKernel(backend.rnn))


def _conditions(layer: Any, target: str | None) -> list[str]:
    name, kernel = target or config.backend(), _kernel()
    is_built_in = name in _CONDITIONS and (
        target or type(kernel) is CudnnKernel
    )
    own = _CONDITIONS[name] if is_built_in else kernel.input_conditions
    conditions = ["is not empty", *own]
    if name == "torch" and layer.cell.compute_dtype == "bfloat16":
        conditions.append(
            "has cuDNN 9.13 and compute capability 8 for bfloat16"
        )
    return conditions
