"""A table for a backend that has only `lstm` and `gru`, or a `CudnnKernel`."""

from collections.abc import Sequence
from typing import Any

from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.outcome import Runtime
from keras.src.backend.common.recurrent.outcome import RuntimeRecord
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.rnn_call import standardize_mask
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.select import select

_HOOKS = tuple(name for name in vars(CudnnKernel) if not name.startswith("_"))


def get_table(inputs: Tensor = None, mask: Tensor = None) -> Table:
    """The backend's own table, unless it has none or a kernel overrides it."""
    table = getattr(backend.rnn, "table", None)
    kernel = getattr(backend.rnn, "cudnn_kernel", None)
    if table and type(kernel) is CudnnKernel:
        # A hook may be set on the instance. torch 2.11 can compile `in` on a
        # `__dict__`, but not a loop over it.
        if not any([name in kernel.__dict__ for name in _HOOKS]):
            return table
    kernel = kernel or CudnnKernel(backend.rnn)
    return _Adapter(kernel, table, inputs, standardize_mask(mask))


class _Adapter(Table):
    """A table for one call only, as a `CudnnKernel` looks at the tensors."""

    def __init__(
        self, kernel: CudnnKernel, own: Table | None, x: Tensor, mask: Tensor
    ) -> None:
        self.kernel, self.own, self.inputs, self.mask = kernel, own, x, mask
        self.implementations = (_Cudnn(self), _Native(self), _Loop(self))

    def describe(self, inputs: Tensor | None, mask: Tensor | None) -> Context:
        context = (self.own or Table()).describe(inputs, mask)
        if inputs is not None and self.kernel.is_exporting(inputs):
            return context._replace(export=context.export or "unknown")
        return context

    def warn_once(self, record: RuntimeRecord, message: str) -> None:
        self.kernel.warn_once(record, message)

    def cudnn_blockers(self, spec: Spec) -> list[Blocker]:
        kernel, found = self.kernel, list(spec.vetoes)
        of_call = getattr(kernel.rnn, "cudnn_call_blockers", None)
        if getattr(kernel.run, "__func__", None) is not CudnnKernel.run:
            # It runs a kernel of its own, so the backend's limits do not apply.
            found, of_call = [b for b in found if b.kind == "config"], None
        elif self.own:
            found += select(spec, self.own.implementations).blockers
        found += kernel.machine_blockers() + limits.empty_blockers(spec)
        found += kernel.layer_blockers(spec.cell_type, spec.dtype)
        if self.inputs is not None and of_call:
            found += of_call(spec.cell_type, self.inputs, self.mask)
        elif self.inputs is not None:
            found += kernel.input_blockers(self.inputs, self.mask)
        return list(dict.fromkeys(found))


class _Loop(Implementation):
    name, description = "loop", "a loop"

    def __init__(self, adapter: _Adapter) -> None:
        self.adapter, self.kernel = adapter, adapter.kernel

    def run(self, call: RNNCall) -> RNNResult | None:
        return self.kernel.run_loop(call)


class _Cudnn(_Loop):
    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (NotImplementedError,)
    is_bidirectional = True

    def unsupported(self, spec: Spec) -> list[Blocker]:
        return self.adapter.cudnn_blockers(spec)

    def run(self, call: RNNCall) -> RNNResult | None:
        return self.kernel.run(call.with_bias())

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> Sequence[RNNResult] | None:
        name = f"bidirectional_{forward.cell_type}"
        names = ["activation", "recurrent_activation", "return_sequences"]
        names += ["unroll"] + ["reset_after"] * (forward.cell_type == "gru")
        options: dict[str, Any] = {n: getattr(forward, n) for n in names}
        for prefix, call in (("fwd", forward), ("bwd", backward)):
            for weight in ("kernel", "recurrent_kernel", "bias"):
                options[f"{prefix}_{weight}"] = getattr(call, weight)
        tensors = (forward.inputs, *forward.states, *backward.states)
        try:
            both = getattr(self.kernel.rnn, name, None)
            return both and both(*tensors, mask=None, **options)
        except NotImplementedError as error:
            if error.__cause__:
                raise
        return None


class _Native(_Cudnn):
    """The backend's `lstm` or `gru` again, for a call that cuDNN refused.

    They may have a fast path of their own, as OpenVINO's do.
    """

    name, description, runtime = "native", "the backend's own kernel", "fused"

    def accepts(self, spec: Spec) -> bool:
        codes: set[str] = {blocker.code for blocker in self.unsupported(spec)}
        inputs = self.adapter.inputs
        if not codes or spec.drops_inside or inputs is None:
            return False
        return self.kernel.runs_despite(codes, inputs)

    def is_gpu_kernel(self, spec: Spec) -> bool:
        # The backend may still decline the call, and then a loop runs.
        return False

    def run(self, call: RNNCall) -> RNNResult | None:
        try:
            return self.kernel.run(call)
        except NotImplementedError as error:
            # Without a cause, the backend has only declined.
            if error.__cause__:
                raise
        call.outcome.ran("loop")
        return self.kernel.run_loop(call)
