"""Where an implementation says what ran, which a graph may only know later."""

import warnings
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

# "cudnn_or_loop" is a graph that holds both, and whose device will decide.
Runtime = Literal["loop", "fused", "cudnn_or_loop", "cudnn"]


class RuntimeRecord:
    """What a layer remembers of its calls.

    A plain object, so that writing to it is no change to the layer: NNX
    forbids those while tracing, and a changed layer would be traced again.
    """

    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.has_warned = False
        self.tuning: Any = None

    def ran(self, runtime: Runtime) -> None:
        if not in_symbolic_scope():
            self.runtime = runtime

    def warn_once(self, message: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warnings.warn(message, stacklevel=2)


class Outcome(NamedTuple):
    """Stands for the layers that one call of an implementation is made for."""

    label: str = "The call"
    # Whether they have `use_cudnn=True`.
    required: bool = False
    records: tuple[RuntimeRecord, ...] = ()

    def ran(self, runtime: Runtime) -> None:
        for record in self.records:
            record.ran(runtime)

    def fall_back(self, blocker: cudnn.Blocker) -> None:
        """Records that a loop runs after all, or raises if it may not."""
        if self.required:
            raise cudnn.required_error(self.label, [blocker])
        self.ran("loop")
