import typing
from collections.abc import Iterable
from typing import Any

from keras.src.backend.common.recurrent.runtime_record import Runtime

_SLOWEST_FIRST = (None, *typing.get_args(Runtime))


class LastRuntime:
    """The implementation that the last call, or the last trace, used.

    `"cudnn"`, `"fused"` (another native kernel), `"loop"`, or `None` before
    the first call. `"cudnn_or_loop"` means that the trace holds both, and its
    device will decide. A `Bidirectional` gives the slower of its two. It is
    not saved with the layer.
    """

    # Not a property, so that a subclass may keep a value of its own here.
    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        return self if layer is None else runtime_of(layer)


def runtime_of(layer: Any) -> Runtime | None:
    if record := getattr(layer, "_runtime_record", None):
        return record.runtime
    if not hasattr(layer, "backward_layer"):
        return None
    return slowest(map(runtime_of, (layer.forward_layer, layer.backward_layer)))


def slowest(runtimes: Iterable[Runtime | None]) -> Runtime | None:
    return min(runtimes, key=_SLOWEST_FIRST.index)
