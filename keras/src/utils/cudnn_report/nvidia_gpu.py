"""Judges a layer for a backend on an NVIDIA GPU, from its arguments alone."""

from typing import Any
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common import cudnn_rules
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.spec import CellType
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.utils.cudnn_report.architecture import Part

CELL_TYPES: dict[str | None, CellType] = {
    "LSTM": "lstm",
    "LSTMCell": "lstm",
    "GRU": "gru",
    "GRUCell": "gru",
    "SimpleRNN": "simple",
    "SimpleRNNCell": "simple",
}
# What a call must meet for each backend to pick cuDNN, in words.
_CONDITIONS = {
    "jax": (
        "is on the GPU",
        "has no mask in inference",
        "is not under vmap or export",
    ),
    "tensorflow": ("is on the GPU", "is not compiled by XLA"),
    "torch": ("is on the GPU", "is not traced, compiled or transformed"),
}
# These set `supports_jit = False`, or hold a layer that does.
WITHOUT_JIT = frozenset(
    "AugMix HashedCrossing Hashing IntegerLookup RandAugment RandomCrop "
    "RandomPerspective RandomRotation RandomShear RandomTranslation RandomZoom "
    "StringLookup TextVectorization".split()
)
_TURN_JIT_OFF = (
    "Call model.compile(..., jit_compile=False), and time both ways. A .keras "
    "file keeps that setting, and an .h5 file does not."
)
# What a report says in place of a compiled call's blocker, by its code.
COMPILED_REASONS = {
    "xla": Blocker(
        "input",
        "xla",
        "With a GPU, Keras compiles this model with XLA, which has no cuDNN "
        "RNN op.",
        _TURN_JIT_OFF,
    ),
    "tracing": Blocker(
        "input",
        "tracing",
        "The model has jit_compile=True, and torch.compile gets a loop.",
        _TURN_JIT_OFF,
    ),
}


class Usage(NamedTuple):
    """How a model's `fit` and `predict` call one of its layers."""

    is_compiled: bool = False
    is_masked: bool = False
    # Whether `predict` passes `training=True` too, as for Monte Carlo dropout.
    always_trains: bool = False
    # Whether `fit` passes `training=False` too, as for a frozen encoder.
    never_trains: bool = False

    def overrides(self, backend: str) -> dict[str, Any]:
        """Returns how such a call's `Spec` differs from an ordinary one's."""
        if not self.is_compiled:
            return {"masked": self.is_masked}
        return {
            "masked": self.is_masked,
            "xla": backend == "tensorflow",
            "tracing": backend == "torch",
            "has_values": False,
        }


class Answer(NamedTuple):
    """What a machine does with an ordinary call of one layer."""

    blockers: list[Blocker]
    runs_on: str
    uses_cudnn: bool = False
    is_slow: bool = True


class NvidiaGpu:
    """An assumed machine, with `backend` and an NVIDIA GPU."""

    is_assumed = True

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def blockers(self) -> list[Blocker]:
        """Returns what keeps every layer off cuDNN on this machine."""
        return []

    def compiles(self, root: Part) -> bool:
        """Whether XLA or `torch.compile` takes the model's steps on a GPU."""
        return asks_to_compile(root, self.backend) and not any(
            self._stops_compiling(part)
            for part in root.walk()
            if not part.is_late
        )

    def _stops_compiling(self, part: Part) -> bool:
        if self._has_kernel_in_inference(part):
            return self.backend == "tensorflow"
        return part.kind in WITHOUT_JIT or part.option("supports_jit") is False

    def _has_kernel_in_inference(self, part: Part) -> bool:
        """The rule by which an `LSTM` or `GRU` turns TensorFlow's XLA off."""
        if part.kind not in ("LSTM", "GRU") or not part.option("use_cudnn"):
            return False
        blockers = self.layer_blockers(part, training=False) or []
        return all(blocker.code == "cell" for blocker in blockers)

    def usage_of(self, part: Part, is_compiled: bool, is_masked: bool) -> Usage:
        if self.backend == "tensorflow" and part.kind in ("LSTM", "GRU"):
            # Fixing its arguments turns XLA off too, so XLA is no second cause.
            is_compiled = is_compiled and self._has_kernel_in_inference(part)
        return Usage(is_compiled, is_masked)

    def prefers_loop(self, part: Part, training: bool, usage: Usage) -> bool:
        """Whether `"auto"` passes over cuDNN, because a loop is faster."""
        if self.backend != "jax" or part.option("use_cudnn") is True:
            return False
        spec = Spec(
            "lstm", "float32", training=training, masked=usage.is_masked
        )
        return not limits.pays_on_jax(spec)

    def answer(
        self, part: Part, training: bool, usage: Usage = Usage()
    ) -> Answer | None:
        """Returns `None` for a layer that no kernel could take."""
        blockers = self.layer_blockers(part, training)
        if blockers is None:
            return None
        for cell in part.cells():
            if cell_type := CELL_TYPES.get(cell.kind):
                dtype = self.dtype_of(cell)
                spec = Spec(
                    cell_type,
                    dtype,
                    activation=cell.option("activation"),
                    **usage.overrides(self.backend),
                )
                blockers += cudnn.kernel_blockers(
                    self.backend, cell_type, dtype
                )
                blockers += limits.BY_BACKEND[self.backend](spec)
        if blockers:
            # Only the backend's own table knows which fallback it would be.
            return Answer(blockers, "a fallback")
        return Answer([], "cuDNN", uses_cudnn=True, is_slow=False)

    def layer_blockers(
        self, part: Part, training: bool
    ) -> list[Blocker] | None:
        """Returns the reasons that hold on every backend."""
        if part.kind in ("LSTM", "GRU") or _has_plain_cells(part):
            return argument_blockers(part, training)
        return None

    def dtype_of(self, cell: Part) -> str:
        """Counts `float64` as `float32`, as JAX does by default."""
        dtype = str(cell.option("compute_dtype"))
        return "float32" if dtype == "float64" else dtype

    def conditions(self, part: Part) -> list[str]:
        """Returns what a call must meet, to get what the verdict promises."""
        conditions = ["is not empty", *_CONDITIONS[self.backend]]
        dtypes = map(self.dtype_of, part.cells())
        if self.backend == "torch" and "bfloat16" in dtypes:
            conditions.append(
                "has cuDNN 9.13 and compute capability 8 for bfloat16"
            )
        return conditions


def argument_blockers(part: Part, training: bool) -> list[Blocker]:
    """Returns the arguments of a layer's built-in cells that cuDNN lacks."""
    blockers, of_layer = [], cudnn_rules.LAYER_ARGUMENTS
    for cell in part.cells():
        if cell_type := CELL_TYPES.get(cell.kind):
            arguments = {
                name: (part if name in of_layer else cell).option(name)
                for name in cudnn_rules.ARGUMENT_NAMES
            }
            arguments["cell_type"] = cell_type
            blockers += cudnn.config_blockers(
                arguments if training else cudnn_rules.in_inference(arguments)
            )
    return list(dict.fromkeys(blockers))


def _has_plain_cells(part: Part) -> bool:
    """Whether `plain_cells` would hand the cells of this layer to a kernel."""
    cells = part.cells()
    for stack in part.children:
        if stack.kind == "StackedRNNCells":
            if len(cells) == 1 or cells != stack.children:
                return False
    same_dtype = len({p.option("compute_dtype") for p in part.walk()}) == 1
    rates = ("dropout", "recurrent_dropout")
    return all(
        cell.kind in CELL_TYPES
        and limits.is_plain_cell(same_dtype, *map(cell.option, rates))
        for cell in cells
    )


def asks_to_compile(root: Part, backend: str) -> bool:
    """JAX is left out, because its compiled steps do run cuDNN."""
    if root.jit_compile == "auto":
        return backend == "tensorflow"
    return bool(root.jit_compile) and backend in ("tensorflow", "torch")
