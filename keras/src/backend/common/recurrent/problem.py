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
    # Recorded for a compiler, or with a shape that is only a symbol.
    tracing: bool = False
    # Under `vmap`, forward mode or the like.
    transformed: bool = False
    xla: bool = False
    export: str | None = None
    # Something casts, counts or replaces the framework's ops.
    intercepted: bool = False
    may_need_gradients: bool = True
    # The share of the steps that the mask keeps, if it is known without a wait.
    valid_share: float | None = None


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
    # Dropout that multiplying the inputs beforehand cannot stand in for.
    drops_inside: bool = False
    return_sequences: bool = False
    masked: bool = False
    training: bool = False
    context: Context = Context()
    # Why the backend's `is_config_cudnn_compatible` or `is_cudnn_available`
    # said no.
    vetoes: tuple[Blocker, ...] = ()
    # Why nothing but calling the cell at each step gives the right answer.
    needs_cell: tuple[Blocker, ...] = ()
    # Whether anyone reads more of the final states than the first.
    reads_states: bool = True

    @property
    def is_empty(self) -> bool:
        return 0 in (self.batch, self.steps, self.features)


def static_size(size: Any) -> int | None:
    """Comparing a size that a trace leaves open would pin it, or fail."""
    return size if type(size) is int else None
