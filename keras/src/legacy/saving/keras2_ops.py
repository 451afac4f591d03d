"""Replaces the TensorFlow functions that `tf.keras` saved as layers."""

import operator
from collections.abc import Callable
from collections.abc import Container
from typing import Any

from keras.src import ops
from keras.src import tree
from keras.src.layers.layer import Layer
from keras.src.legacy.saving import keras2_op_names
from keras.src.ops.function import _build_map

CLASS_NAMES = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")


def _index(spec: Any) -> Any:
    if isinstance(spec, (list, tuple)):
        return tuple(map(_index, spec))
    if isinstance(spec, dict):
        return slice(spec["start"], spec["stop"], spec["step"])
    return spec


def _matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    a = ops.swapaxes(a, -1, -2) if transpose_a else a
    b = ops.swapaxes(b, -1, -2) if transpose_b else b
    return ops.matmul(a, b)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": lambda x, slice_spec: x[_index(slice_spec)],
    "add": _binary(operator.add),
    "subtract": _binary(operator.sub),
    "multiply": _binary(operator.mul),
    "truediv": _binary(operator.truediv),
    "equal": _binary(ops.equal),
    "not_equal": _binary(ops.not_equal),
    "greater": _binary(ops.greater),
    "greater_equal": _binary(ops.greater_equal),
    "less": _binary(ops.less),
    "less_equal": _binary(ops.less_equal),
    "matmul": _matmul,
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "stack": ops.stack,
    "expand_dims": ops.expand_dims,
    "squeeze": ops.squeeze,
    "reshape": lambda x, shape: ops.reshape(x, tuple(shape)),
    "transpose": lambda x, perm=None: ops.transpose(x, perm),
    "reduce_sum": ops.sum,
    "reduce_mean": ops.mean,
    "reduce_max": ops.max,
    "softmax": ops.softmax,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "relu": ops.relu,
    "abs": ops.abs,
    "exp": ops.exp,
}


def make(config: dict[str, Any]) -> Callable[..., Any]:
    """Returns a function that takes the arguments of TensorFlow's."""
    name = keras2_op_names.find(config)
    if name is None:
        saved = config.get("function") or f"raw_ops.{config['node_def']['op']}"
        raise ValueError(
            f"Layer '{config['name']}' calls `tf.{saved}`, which Keras 3 "
            "cannot load. Rebuild the model in code with `keras.ops`, and call "
            "`load_weights()` with this file."
        )

    def call(inputs: Any, **kwargs: Any) -> Any:
        kwargs.pop("name", None)
        return _FUNCTIONS[name](inputs, **kwargs)

    return call


def rename_clashes(inputs: Any, outputs: Any, taken: Container[str]) -> None:
    """A new op may get the name of a saved layer, such as "concatenate_1"."""
    nodes, _ = _build_map(tree.flatten(inputs), tree.flatten(outputs))
    for op in (node.operation for node in nodes):
        while not isinstance(op, Layer) and op.name in taken:
            op.name += "_op"
