"""What is known of a call before an implementation is chosen for it."""

from typing import TYPE_CHECKING
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common import cudnn

# A saved file is judged where the rest of Keras cannot be imported.
if TYPE_CHECKING:
    from keras.src.backend.common.recurrent.runtime_record import Runtime
    from keras.src.backend.common.recurrent.runtime_record import RuntimeRecord

Tensor = Any
CellType = Literal["lstm", "gru", "simple"]
GATES: dict[CellType, int] = {"lstm": 4, "gru": 3, "simple": 1}
STATE_COUNTS: dict[CellType, int] = {"lstm": 2, "gru": 1, "simple": 1}


class Spec(NamedTuple):
    """A call without its tensors. The defaults are an eager call on a GPU."""

    # What it computes.
    cell_type: CellType
    dtype: str
    units: int = 1
    activation: Any = None
    recurrent_activation: Any = None
    reset_after: bool = True
    unroll: bool = False
    return_sequences: bool = False
    go_backwards: bool = False
    zero_output_for_mask: bool = False
    # If false, only the output that the layer returns is read from the result.
    reads_states: bool = True
    # Whether Keras 3.16, which has no table, tries `backend.rnn.lstm` or `gru`
    # for this layer, and whether those then take it to cuDNN.
    stock_calls_backend: bool = True
    stock_has_kernel: bool = True

    # What it is given. A size is `None` if it is not known.
    batch: int | None = None
    steps: int | None = None
    features: int | None = None
    masked: bool = False
    training: bool = False
    # The cell applies dropout inside each step: to the state, or to each
    # gate's input. Plain input dropout is applied before the call.
    drops_inside: bool = False

    # Which layer it is for, or which two for a `Bidirectional`.
    label: str = "The call"
    requires_cudnn: bool = False
    records: tuple["RuntimeRecord", ...] = ()

    # Every reason why cuDNN cannot run it.
    blockers: tuple[cudnn.Blocker, ...] = ()
    # Only the generic loop, which calls the cell, gives the right answer.
    needs_cell: bool = False

    # Where it runs: "gpu", "cpu" or another kind, or `None` in an open trace.
    device: str | None = "gpu"
    has_gpu: bool = True
    # torch is tracing or compiling the call, or JAX has a symbolic shape.
    tracing: bool = False
    # The call is under `vmap`, forward-mode differentiation or the like.
    transformed: bool = False
    xla: bool = False
    # The format that the model is being exported to.
    export: str | None = None
    # Autocast, a FLOP counter or a tensor subclass sees the framework's ops.
    intercepted: bool = False
    may_need_gradients: bool = True
    # The call runs now, on plain tensors whose values Python can read.
    has_values: bool = False
    # The call is recorded into a graph, which other tools may read.
    is_staged: bool = False

    @property
    def is_empty(self) -> bool:
        return 0 in (self.batch, self.steps, self.features)

    def is_blocked_by(self, *kinds: str) -> bool:
        return any([blocker.kind in kinds for blocker in self.blockers])

    def computation(self) -> "Spec":
        """Keeps only what the call computes, for use in a cache key."""
        kept: Any = self[: Spec._fields.index("batch")]
        return Spec(*kept)

    def ran(self, runtime: "Runtime") -> None:
        """Tells the layers what ran, which a trace may learn only later."""
        for record in self.records:
            record.ran(runtime)

    def fall_back(self, blocker: cudnn.Blocker) -> None:
        """Records that a loop runs after all. `use_cudnn=True` raises."""
        if self.requires_cudnn:
            raise cudnn.required_error(self.label, [blocker])
        self.ran("loop")


def static_size(size: Any) -> int | None:
    """Returns `None` for a symbolic size, which is not safe to compare."""
    return size if type(size) is int else None
