"""Lets a backend choose between cuDNN and a loop after the layer has traced."""

import contextlib
from collections.abc import Iterator
from collections.abc import Sequence
from typing import Any

from keras.src.backend.common import cudnn
from keras.src.backend.common import global_state

# The `last_runtime` of a graph that holds both, and whose device will decide.
BY_DEVICE = "cudnn_or_loop"


class Placement:
    """Stands for the layers that one kernel call is made for."""

    def __init__(
        self, label: str, required: bool, records: Sequence[Any]
    ) -> None:
        self.label, self.required, self.records = label, required, records

    def ran(self, runtime: str) -> None:
        for record in self.records:
            record.ran(runtime)

    def fall_back(self, blocker: cudnn.Blocker) -> None:
        """Records that the loop runs instead, or raises if it may not."""
        if self.required:
            raise cudnn.required_error(self.label, [blocker])
        self.ran("loop")


def current_placement() -> Placement | None:
    """`None` if the kernel must be called as it is."""
    return global_state.get_global_attribute("rnn_placement")


@contextlib.contextmanager
def placing(placement: Placement | None) -> Iterator[None]:
    global_state.set_global_attribute("rnn_placement", placement)
    try:
        yield
    finally:
        global_state.set_global_attribute("rnn_placement", None)
