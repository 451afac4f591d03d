"""A table for a backend that has only `lstm` and `gru`, as a plug-in may."""

from typing import Any

from keras.src import backend
from keras.src.backend import config
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.export_scope import get_export_format
from keras.src.backend.common.recurrent.rnn_call import BothResults
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.rnn_call import RNNResult
from keras.src.backend.common.recurrent.runtime_record import Runtime
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.spec import Tensor


def get_table() -> Table:
    return getattr(backend.rnn, "table", _ADAPTER)


def machine_blockers(cell_type: Any = None, dtype: Any = None) -> list[Blocker]:
    """Asks `is_cudnn_available` and, if it says no, why."""
    rnn = backend.rnn
    if getattr(rnn, "is_cudnn_available", _is_cudnn_ok)(cell_type, dtype):
        return []
    # Only Keras's own backends are sure to give their reasons.
    explain: Any = getattr(rnn, "cudnn_environment_blockers", lambda *_: [])
    reasons = explain(cell_type, dtype)
    return reasons or [cudnn.no_kernel_blocker(config.backend())]


def _is_cudnn_ok(cell_type: Any, dtype: Any) -> bool:
    """Asks a backend that has only the older `cudnn_ok` about a plain layer."""
    from keras.src import activations

    cudnn_ok = getattr(backend.rnn, "cudnn_ok", lambda *_: False)
    return cudnn_ok(activations.tanh, activations.sigmoid, False, True)


class _Cudnn(Implementation):
    """The backend's `lstm` or `gru`, where it says that those run cuDNN."""

    name, description = "cudnn", "cuDNN"
    runtime: Runtime = "cudnn"
    errors = (NotImplementedError,)
    is_bidirectional = True

    def accepts(self, spec: Spec) -> bool:
        return not spec.blockers

    def run(self, call: RNNCall) -> RNNResult | None:
        return _run_backend(call.with_bias())

    def run_both(
        self, forward: RNNCall, backward: RNNCall
    ) -> BothResults | None:
        forward, backward = forward.with_tensors(), backward.with_tensors()
        spec, options = forward.spec, _options(forward.spec)
        for prefix, call in (("fwd", forward), ("bwd", backward)):
            for weight in ("kernel", "recurrent_kernel", "bias"):
                options[f"{prefix}_{weight}"] = getattr(call, weight)
        tensors = (forward.inputs, *forward.states, *backward.states)
        both = getattr(backend.rnn, f"bidirectional_{spec.cell_type}", None)
        if both is None:
            return None
        try:
            first, second = both(*tensors, mask=None, **options)
        except NotImplementedError as error:
            # Without a cause, the backend has only declined.
            if error.__cause__:
                raise
            return None
        outputs = [each[int(spec.return_sequences)] for each in (first, second)]
        joined = backend.ops.numpy.concatenate(outputs, -1)
        return joined, [*first[2], *second[2]]


class _Native(_Cudnn):
    """The same functions, which may have another fast path, as OpenVINO's."""

    name, description, runtime = "native", "the backend's own kernel", "fused"

    def accepts(self, spec: Spec) -> bool:
        # Only a real call, which has features, shows whether they decline.
        is_real = spec.features is not None
        return is_real and bool(spec.blockers) and not spec.drops_inside

    def run(self, call: RNNCall) -> RNNResult | None:
        try:
            return _run_backend(call)
        except NotImplementedError as error:
            if error.__cause__:
                raise
        return None


def _run_backend(call: RNNCall) -> RNNResult:
    return getattr(backend.rnn, call.spec.cell_type)(
        call.inputs,
        *call.states,
        call.mask,
        kernel=call.kernel,
        recurrent_kernel=call.recurrent_kernel,
        bias=call.bias,
        go_backwards=call.spec.go_backwards,
        **_options(call.spec),
    )


def _options(spec: Spec) -> dict[str, Any]:
    names = ["activation", "recurrent_activation", "return_sequences", "unroll"]
    if spec.cell_type == "gru":
        names.append("reset_after")
    return {name: getattr(spec, name) for name in names}


class _Adapter(Table):
    implementations = (_Cudnn(), _Native())

    def locate(self, spec: Spec, inputs: Tensor, mask: Tensor) -> Spec:
        export = get_export_format()
        return spec._replace(device=None, has_gpu=False, export=export)

    def input_blockers(self, spec: Spec) -> list[Blocker]:
        blockers = limits.of_any_backend(spec)
        return [*blockers, cudnn.MASK] if spec.masked else blockers


_ADAPTER = _Adapter()
