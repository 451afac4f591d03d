"""Lets an implementation tell its layers what ran, even after tracing."""

import warnings
from typing import Any
from typing import Literal
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

# "cudnn_or_loop" means a graph that holds both. Its device will pick one.
Runtime = Literal["loop", "fused", "cudnn_or_loop", "cudnn"]


class RuntimeRecord:
    """What a layer remembers of its calls.

    These are not attributes of the layer. NNX forbids setting those during a
    trace, and other compilers would trace the layer again.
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
    """The layer that a call is for, or both layers of a `Bidirectional`."""

    label: str = "The call"
    # Whether they have `use_cudnn=True`.
    required: bool = False
    records: tuple[RuntimeRecord, ...] = ()

    def ran(self, runtime: Runtime) -> None:
        for record in self.records:
            record.ran(runtime)

    def fall_back(self, blocker: cudnn.Blocker) -> None:
        """Records that a loop runs after all. `use_cudnn=True` raises."""
        if self.required:
            raise cudnn.required_error(self.label, [blocker])
        self.ran("loop")
