import warnings
from typing import Any
from typing import Literal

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
