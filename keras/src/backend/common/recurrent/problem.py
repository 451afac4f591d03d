"""What is known of a call before an implementation is chosen for it."""

from collections.abc import Callable
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common.cudnn import Blocker

Tensor = Any
CellType = Literal["lstm", "gru", "simple"]
GATES: dict[CellType, int] = {"lstm": 4, "gru": 3, "simple": 1}


class Context(NamedTuple):
    """Where and how a call runs. The defaults are an eager call on a GPU."""

    # `"gpu"`, `"cpu"` or another kind. `None` where a trace leaves it open.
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
    # Such as `(8, 0)`. `None` if there is no NVIDIA GPU to ask.
    compute_capability: tuple[int, int] | None = None


class Spec(NamedTuple):
    """A call without its tensors. A size is `None` if it is not known."""

    cell_type: CellType
    dtype: str
    units: int
    features: int | None = None
    batch: int | None = None
    steps: int | None = None
    activation: Callable[[Tensor], Tensor] | None = None
    recurrent_activation: Callable[[Tensor], Tensor] | None = None
    reset_after: bool = True
    unroll: bool = False
    # The cell applies dropout inside each step: to the state, or to each
    # gate's input. Plain input dropout is applied before the call.
    drops_inside: bool = False
    return_sequences: bool = False
    masked: bool = False
    training: bool = False
    context: Context = Context()
    # Why the backend's `is_config_cudnn_compatible` or `is_cudnn_available`
    # said no.
    vetoes: tuple[Blocker, ...] = ()
    # Why only the generic loop, which calls the cell, gives the right answer.
    needs_cell: tuple[Blocker, ...] = ()
    # Whether anyone reads a final state other than the output, such as `c`.
    reads_states: bool = True
    # The layer has `use_cudnn=True`.
    requires_cudnn: bool = False
    # Whether Keras without the table would try `backend.rnn.lstm` or `gru`.
    stock_calls_backend: bool = True

    @property
    def is_empty(self) -> bool:
        return 0 in (self.batch, self.steps, self.features)


def static_size(size: Any) -> int | None:
    """Returns `None` for a symbolic size, which is not safe to compare."""
    return size if type(size) is int else None
