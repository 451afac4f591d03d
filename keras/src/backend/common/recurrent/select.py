"""Picks the first implementation in a backend's table that takes a call."""

from collections.abc import Sequence
from typing import Any
from typing import NamedTuple

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.export_scope import get_export_format
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.outcome import RuntimeRecord
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.tuner import Tuner
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_call import RNNResult


class Implementation:
    """One way to run a cell over time, which states its own limits."""

    name: str
    # Completes "The layer runs on ...".
    description: str
    runtime: Runtime = "loop"
    # What `run` raises if its kernel fails. That is reported, and a loop runs.
    errors: tuple[type[Exception], ...] = ()
    # Whether it has `run_both`.
    is_bidirectional = False

    @property
    def tuning_key(self) -> str:
        return self.name

    def unsupported(self, spec: Spec) -> list[Blocker]:
        """Every reason why it cannot run the call. If none, it must."""
        return []

    def is_worthwhile(self, spec: Spec) -> bool:
        """False where those after it in the table are faster, or smaller."""
        return True

    def run(self, call: RNNCall) -> RNNResult | None:
        """Only a plug-in's may return `None`, to get the generic loop."""
        raise NotImplementedError

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult] | None:
        """Two directions with no mask, both in the input's time order."""
        raise NotImplementedError


class Table:
    """A backend's `rnn.table`. The generic loop follows it, and takes all."""

    # Best first. The first is named `"cudnn"`.
    implementations: Sequence[Implementation]
    tuner: Tuner | None = None

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        """Without `inputs`, an ordinary call on the default device."""
        return Context(None, has_gpu=False, export=get_export_format())

    def warn_once(self, record: RuntimeRecord, message: str) -> None:
        record.warn_once(message)

    def observer_of(self, cell: Any, is_always_called: bool) -> str | None:
        """What in the framework would notice if `cell` were not called."""
        return None


class Decision(NamedTuple):
    spec: Spec
    # `None` is the generic loop.
    chosen: Implementation | None
    # The reasons of those before it. One that would only be slower has none.
    refusals: dict[str, list[Blocker]]

    @property
    def blockers(self) -> list[Blocker]:
        """Why it is not cuDNN."""
        return self.refusals.get("cudnn", [])

    @property
    def description(self) -> str:
        return self.chosen.description if self.chosen else "the generic loop"


def select(spec: Spec, implementations: Sequence[Implementation]) -> Decision:
    refusals: dict[str, list[Blocker]] = {}
    for implementation in implementations:
        blockers = [*spec.needs_cell, *implementation.unsupported(spec)]
        if not blockers and implementation.is_worthwhile(spec):
            return Decision(spec, implementation, refusals)
        refusals[implementation.name] = blockers
    return Decision(spec, None, refusals)
