"""Picks the first implementation in a backend's table that takes a call."""

from collections.abc import Sequence
from typing import Any
from typing import NamedTuple

from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.outcome import RuntimeRecord
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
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

    @property
    def tuning_key(self) -> str:
        return self.name

    @property
    def is_cudnn(self) -> bool:
        return "cudnn" in (self.name, self.runtime)

    def unsupported(self, spec: Spec) -> list[Blocker]:
        """Every reason why it cannot run the call. Users see only cuDNN's."""
        return []

    def accepts(self, spec: Spec) -> bool:
        """Whether it can run the call. If it says yes, `run` must succeed."""
        return not self.unsupported(spec)

    def is_worthwhile(self, spec: Spec) -> bool:
        """False where a later one in the table needs less time or memory."""
        return True

    def is_worth_timing(self, spec: Spec) -> bool:
        """False where autotuning can skip it, because it cannot win."""
        return True

    def is_gpu_kernel(self, spec: Spec) -> bool:
        """Whether it runs this call as a fused kernel on a GPU."""
        on_gpu = spec.context.has_gpu and spec.context.device in ("gpu", None)
        return self.is_cudnn or (self.runtime == "fused" and on_gpu)

    def run(self, call: RNNCall) -> RNNResult | None:
        """Runs the call. A plug-in may return `None` for the generic loop."""
        raise NotImplementedError

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult] | None:
        """Runs two unmasked directions. Both outputs are in input order."""
        raise NotImplementedError


class Table:
    """A backend's `rnn.table`. A call that no entry takes gets the loop."""

    # Best first. The one named `"cudnn"` may stand anywhere.
    implementations: Sequence[Implementation]
    tuner: Tuner | None = None

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        """Says where and how the call runs, and adds no op to a graph.

        Without `inputs`, it describes an ordinary call on the default device.
        """
        return Context(None, has_gpu=False, export=get_export_format())

    def private_api_blockers(self) -> list[Blocker]:
        """What the installed framework lacks. If any, the generic loop runs."""
        return []

    def warn_once(self, record: RuntimeRecord, message: str) -> None:
        record.warn_once(message)

    def observer_of(self, cell: Any, is_always_called: bool) -> str | None:
        """What in the framework would notice if `cell` were not called."""
        return None


class Decision(NamedTuple):
    """Answers two separate questions: what runs, and can cuDNN run."""

    spec: Spec
    # `None` stands for the generic loop.
    chosen: Implementation | None
    # Why cuDNN cannot run the call. Empty if it can, even if it is not chosen.
    blockers: list[Blocker]
    # What the choice was made from. With `use_cudnn=True`, that is only cuDNN.
    candidates: Sequence[Implementation] = ()

    @property
    def uses_cudnn(self) -> bool:
        return self.chosen is not None and self.chosen.is_cudnn

    @property
    def is_slow(self) -> bool:
        """Whether the call gets no GPU kernel, neither cuDNN nor another."""
        return self.chosen is None or not self.chosen.is_gpu_kernel(self.spec)

    @property
    def description(self) -> str:
        return self.chosen.description if self.chosen else "the generic loop"

    def after_failure(self) -> "Decision":
        """Chooses again, among the candidates that have not failed."""
        rest = [each for each in self.candidates if each is not self.chosen]
        chosen = select(self.spec, rest).chosen
        return Decision(self.spec, chosen, self.blockers, rest)


def select(spec: Spec, implementations: Sequence[Implementation]) -> Decision:
    cudnn, blockers = None, list(spec.needs_cell)
    for each in implementations:
        if each.name == "cudnn":
            cudnn = each
            for blocker in each.unsupported(spec):
                if blocker not in blockers:
                    blockers.append(blocker)

    if spec.requires_cudnn:
        candidates = [each for each in implementations if each.is_cudnn]
        return Decision(spec, None if blockers else cudnn, blockers, candidates)
    if spec.needs_cell:
        return Decision(spec, None, blockers)
    for each in implementations:
        accepts = not blockers if each is cudnn else each.accepts(spec)
        if accepts and each.is_worthwhile(spec):
            return Decision(spec, each, blockers, implementations)
    return Decision(spec, None, blockers, implementations)
