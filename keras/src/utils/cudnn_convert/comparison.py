"""Runs a model and its conversion, so that "same" is a measurement."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras.src import backend
from keras.src import layers
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import StatelessScope
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.recurrent import cudnn_fallback
from keras.src.utils.cudnn_convert.result import Conversion
from keras.src.utils.module_utils import tensorflow as tf

# What rounding may move an output by, as a share of its largest value. On a
# GPU, cuDNN rounds float32 to TF32.
_ROUNDING, _HALF_ROUNDING = 2e-3, 5e-2
# The sizes of made-up input, where the model leaves them open.
_ROWS, _STEPS = 2, 16


def input_errors() -> tuple[type[Exception], ...]:
    """Returns what a model raises for input that it cannot take."""
    own = (tf.errors.OpError,) if config.backend() == "tensorflow" else ()
    plain = (ArithmeticError, AssertionError, AttributeError, LookupError)
    return (*plain, RuntimeError, TypeError, ValueError, *own)


def measure(result: Conversion, old: Any, new: Any, sample: Any) -> None:
    """Corrects `result` by what the models give, on `sample` if given."""
    if sample is not None:
        result.drift = _compare(result, old, new, sample)
    elif result.keeps_predictions and old.built:
        try:
            inputs = _made_up_input(old)
            _outputs(old, inputs)
        except input_errors() as error:
            result.notes.append(
                "The two models were not compared, since the original does not "
                f"run on made-up input ({summary_of(error)}). Pass a sample."
            )
        else:
            _compare(result, old, new, inputs)


def _compare(result: Conversion, old: Any, new: Any, inputs: Any) -> float:
    reads = _Reads()
    before, after = _outputs(old, inputs), _outputs(new, inputs, reads)
    if shared := [v.path for v in old.variables if id(v) in reads.ids]:
        result.notes.append(
            f"The new model still reads {shared[0]} of the original, through "
            "code that could not be copied. It will not train that weight."
        )
    drift = max(map(_gap, before, after), default=0.0, key=_nan_first)
    dtypes = {layer.compute_dtype for layer in old._flatten_layers()}
    share = _HALF_ROUNDING if dtypes & {"float16", "bfloat16"} else _ROUNDING
    if result.keeps_predictions and not _agree(before, after, share):
        if _agree(before, _outputs(old, inputs), share):
            result.record_movement(
                f"The outputs moved by {drift:.2g}, which no change explains."
            )
        else:
            result.notes.append(
                "The two models could not be compared, since the original's "
                "outputs change from call to call."
            )
    return drift


def _agree(before: list[Any], after: list[Any], share: float) -> bool:
    return all(
        _gap(a, b) <= share * np.abs(a[np.isfinite(a)]).max(initial=1e-3)
        for a, b in zip(before, after, strict=True)
    )


def _gap(before: Any, after: Any) -> float:
    is_same = (before == after) | (np.isnan(before) & np.isnan(after))
    return float(np.abs(before[~is_same] - after[~is_same]).max(initial=0.0))


def _nan_first(gap: float) -> float:
    return np.inf if np.isnan(gap) else gap


class _Reads(StatelessScope):
    """Keeps states and seeds from advancing, and notes the variables read."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def get_current_value(self, variable: Any) -> Any:
        self.ids.add(id(variable))
        return super().get_current_value(variable)


def _outputs(model: Any, inputs: Any, reads: _Reads | None = None) -> list[Any]:
    options = {"training": False} if model._call_has_training_arg else {}
    with (
        _put_back_afterwards(model),
        reads or _Reads(),
        cudnn_fallback.cudnn_fallback_scope("allow"),
        warnings.catch_warnings(action="ignore"),
    ):
        outputs = tree.flatten(model(inputs, **options))
    tensors = filter(backend.ops.is_tensor, outputs)
    arrays = map(np.asarray, map(backend.ops.convert_to_numpy, tensors))
    return [a.astype("float64") for a in arrays if a.dtype.kind not in "OSU"]


@contextlib.contextmanager
def _put_back_afterwards(model: Any) -> Iterator[None]:
    """Undoes what a call sets on the layers."""
    built = [vars(layer) for layer in model._flatten_layers() if layer.built]
    before = [dict(attributes) for attributes in built]
    for attributes in built:
        if record := attributes.get("_runtime_record"):
            attributes["_runtime_record"] = type(record)()
        # The converter needs no GPU, even for a layer that demands one.
        if attributes.get("use_cudnn") is True:
            attributes["use_cudnn"] = "auto"
    try:
        yield
    finally:
        for attributes, saved in zip(built, before):
            attributes.clear()
            attributes.update(saved)


def _made_up_input(model: Any) -> Any:
    # A call would give them weights, and each model would get other ones.
    unbuilt = [x for x in model._flatten_layers() if not x.built]
    if not all(type(x) in (layers.Pipeline, layers.Rescaling) for x in unbuilt):
        raise ValueError("some of its layers are not built")
    graph = getattr(model, "_functional", None) or model
    specs = getattr(graph, "_inputs_struct", None)
    if specs is None:
        shapes = list((model._build_shapes_dict or {}).values())
        if not shapes or shapes[0] is None:
            raise ValueError("the shape of its input is not known")
        specs = tree.map_shape_structure(KerasTensor, shapes[0])
    random = np.random.default_rng(0)

    def make(spec: Any) -> Any:
        shape = [
            size or (_STEPS if axis else _ROWS)
            for axis, size in enumerate(spec.shape)
        ]
        if spec.dtype == "string":
            return backend.ops.convert_to_tensor(np.full(shape, "a"), "string")
        # These are valid as token ids too, and each row has some padding.
        values = random.uniform(1, 2, shape)
        if values.ndim > 1 and shape[1] > 1:
            values[::2, -1] = values[1::2, 0] = 0
        return backend.ops.cast(values.astype("float32"), spec.dtype)

    return tree.map_structure(make, specs)


def summary_of(error: BaseException) -> str:
    """Returns the cause, without the layers through which Keras passed it."""
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return " ".join(text.split())[:240].rstrip(".")
