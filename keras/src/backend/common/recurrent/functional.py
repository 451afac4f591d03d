"""The `lstm`, `gru` and `bidirectional_*` of a backend that has a table.

They take tensors, not a layer, and raise `NotImplementedError` for a call that
only the generic loop can run.
"""

from collections.abc import Callable
from typing import Any

from keras.src import backend
from keras.src.backend.common import cudnn
from keras.src.backend.common.dtypes import standardize_dtype
from keras.src.backend.common.recurrent.problem import CellType
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.problem import Tensor
from keras.src.backend.common.recurrent.problem import static_size
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.rnn_call import RNNCall

_WEIGHTS = ["kernel", "recurrent_kernel", "bias"]
_CELL = ["activation", "recurrent_activation", "return_sequences"]
_STATES: dict[CellType, list[str]] = {
    "lstm": ["initial_state_h", "initial_state_c"],
    "gru": ["initial_state"],
}


def entry_point(
    cell_type: CellType,
    bidirectional: bool = False,
    has_time_major: bool = False,
) -> Callable[..., Any]:
    sides = ["fwd_", "bwd_"] if bidirectional else [""]
    names = ["inputs", *(s + n for s in sides for n in _STATES[cell_type])]
    names += ["mask", *(s + n for s in sides for n in _WEIGHTS), *_CELL]
    names += ["unroll"] if bidirectional else ["go_backwards", "unroll"]
    names += ["time_major"] * has_time_major
    names.append("reset_after" if cell_type == "gru" else "batch_first")

    def run(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args), **kwargs)
        if given.get("time_major"):
            given["batch_first"] = False
            if given["mask"] is not None:
                given["mask"] = _as_given(given["mask"], given)
        calls = [_make_call(cell_type, side, given) for side in sides]
        chosen = _choose(calls[0])
        if chosen and not bidirectional:
            result: Any = chosen.run(calls[0])
            return result[0], _as_given(result[1], given), result[2]
        if chosen and chosen.is_bidirectional and calls[0].mask is None:
            return chosen.run_both(*calls)
        raise NotImplementedError

    return run


def _as_given(sequences: Tensor, given: dict[str, Any]) -> Tensor:
    if given.get("batch_first", True):
        return sequences
    return backend.ops.numpy.swapaxes(sequences, 0, 1)


def _make_call(cell_type: CellType, side: str, given: Any) -> RNNCall:
    convert, mask = backend.ops.convert_to_tensor, given["mask"]
    kernel, recurrent_kernel, bias = (given[side + n] for n in _WEIGHTS)
    dtype = standardize_dtype(convert(kernel).dtype)
    return RNNCall(
        cell_type,
        _as_given(backend.ops.cast(convert(given["inputs"]), dtype), given),
        [given[side + name] for name in _STATES[cell_type]],
        None if mask is None else convert(mask, "bool"),
        kernel,
        recurrent_kernel,
        bias,
        given["activation"],
        given["recurrent_activation"],
        reset_after=given.get("reset_after", True),
        return_sequences=given.get("return_sequences", False),
        go_backwards=given.get("go_backwards", side == "bwd_"),
        unroll=given.get("unroll", False),
        zero_output_for_mask=False,
        dtype=dtype,
    ).with_tensors()


def _choose(call: RNNCall) -> Implementation | None:
    rnn, arguments = backend.rnn, (call.activation, call.recurrent_activation)
    is_ok = call.reset_after and rnn.cudnn_ok(*arguments, call.unroll, True)
    batch, steps, features = map(static_size, call.inputs.shape)
    spec = Spec(
        call.cell_type,
        call.dtype,
        call.recurrent_kernel.shape[0],
        features,
        batch,
        steps,
        *arguments,
        reset_after=call.reset_after,
        unroll=call.unroll,
        return_sequences=call.return_sequences,
        masked=call.mask is not None,
        context=rnn.table.describe(call.inputs, call.mask),
        vetoes=() if is_ok else (cudnn.no_kernel_blocker("current"),),
    )
    return select(spec, rnn.table.implementations).chosen
