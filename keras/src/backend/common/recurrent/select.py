"""Picks the first implementation in a backend's table that takes a call."""

from collections.abc import Sequence
from typing import Any

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.rnn_call import BothResults
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.tuner import Tuner


class Implementation:
    """One way to run a cell over time, which states its own limits.

    A new one needs a `name`, a `description`, `accepts` and `run`, and a line
    in its backend's table. A kernel also sets `runtime` and `errors`.
    """

    name: str
    # Completes the sentence "The layer runs on ...".
    description: str
    # What `layer.last_runtime` says after this has run.
    runtime: Runtime = "loop"
    # What `run` raises if its kernel fails. The failure is reported, and the
    # next implementation in the table runs.
    errors: tuple[type[Exception], ...] = ()
    # Whether it has `run_both`.
    is_bidirectional = False
    # If true, it runs only where autotuning has timed it as the fastest.
    needs_autotuning = False

    def accepts(self, spec: Spec) -> bool:
        """Whether it can run the call. If it says yes, `run` must succeed."""
        return True

    def is_worthwhile(self, spec: Spec) -> bool:
        """False where another one needs less time or memory."""
        return True

    def run(self, call: RNNCall) -> RNNResult | None:
        """Runs the call. A plug-in may return `None` for the generic loop."""
        raise NotImplementedError

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> BothResults | None:
        """Runs two unmasked directions. Both outputs are in input order."""
        raise NotImplementedError


class Table:
    """A backend's `rnn.table`. A call that no entry takes gets the loop."""

    # Best first.
    implementations: Sequence[Implementation]
    tuner: Tuner | None = None

    def locate(self, spec: Spec, inputs: Tensor, mask: Tensor) -> Spec:
        """Fills in where and how the call runs, and adds no op to a graph.

        If `inputs` is `None`, this is an ordinary call on the default device.
        """
        raise NotImplementedError

    def input_blockers(self, spec: Spec) -> list[Blocker]:
        """Says what keeps this call off cuDNN, besides layer and machine."""
        raise NotImplementedError

    def circumstances(self, inputs: Tensor) -> Any:
        """Is equal for two unmasked calls that `locate` would describe alike.

        `None` means that a layer should not keep the spec of this call.
        """
        return None

    def private_api_blockers(self) -> list[Blocker]:
        """What the installed framework lacks. If any, the generic loop runs."""
        return []

    def observer_of(self, cell: Any, is_always_called: bool) -> str | None:
        """What in the framework would notice if `cell` were not called."""
        return None


def select(
    spec: Spec, implementations: Sequence[Implementation]
) -> Implementation | None:
    """Returns the first that takes the call, or `None` for the generic loop."""
    for each in implementations:
        if may_run(each, spec) and not each.needs_autotuning:
            if spec.requires_cudnn or each.is_worthwhile(spec):
                return each
    return None


def may_run(implementation: Implementation, spec: Spec) -> bool:
    if spec.requires_cudnn and implementation.runtime != "cudnn":
        return False
    return not spec.needs_cell and implementation.accepts(spec)


def is_slow(spec: Spec, chosen: Implementation | None) -> bool:
    """Whether the call gets no GPU kernel, neither cuDNN nor another."""
    if chosen is None or chosen.runtime == "loop":
        return True
    is_on_gpu = spec.has_gpu and spec.device in ("gpu", None)
    return not (is_on_gpu or chosen.runtime == "cudnn")


def description_of(chosen: Implementation | None) -> str:
    return chosen.description if chosen else "the generic loop"
