from typing import Any

from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.placement import BY_DEVICE

RUNTIMES_SLOWEST_FIRST = (None, "loop", "fused", BY_DEVICE, "cudnn")


class RuntimeRecord:
    """What a layer remembers of its calls.

    A plain object, so that writing to it is no change to the layer: NNX
    forbids those while tracing, and a changed layer would be traced again.
    """

    def __init__(self) -> None:
        self.runtime: str | None = None
        self.has_warned = False
        self.tuning: Any = None

    def ran(self, runtime: str) -> None:
        if not in_symbolic_scope():
            self.runtime = runtime


def slowest(*runtimes: str | None) -> str | None:
    return min(runtimes, key=RUNTIMES_SLOWEST_FIRST.index)
