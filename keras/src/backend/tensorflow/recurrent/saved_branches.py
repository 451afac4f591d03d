"""Lets `tf.vectorized_map` read the branches of a loaded SavedModel.

It learns a function's results from the function's signature, and TensorFlow
saves none for a branch, a loop's body or an inner call. It has no option to
save them either, so they are added to the file afterwards.
"""

import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras.src.backend.tensorflow.recurrent import internals
from keras.src.backend.tensorflow.recurrent.by_device import OP_NAME


def add_signatures(directory: str | os.PathLike[str]) -> None:
    """Leaves a model alone unless it holds an op from `by_device.py`."""
    directory = os.fsdecode(directory)
    path = tf.io.gfile.join(directory, "saved_model.pb")
    if internals.api.blockers or not tf.io.gfile.exists(path):
        return
    with tf.io.gfile.GFile(path, "rb") as file:
        content = file.read()
    if OP_NAME.encode() not in content:
        return
    model = internals.SavedModel.FromString(content)
    (saved,) = model.meta_graphs
    library = saved.graph_def.library
    for function in list(_inner_functions(library)):
        signature = function.signature
        # The fingerprint needs a number at the end of each such name.
        if not signature.name[-1].isdigit():
            _rename(library, signature, f"{signature.name}_0")
        entry = saved.object_graph_def.concrete_functions[signature.name]
        inputs: Any = (_specs(signature.input_arg), {})
        entry.canonicalized_input_signature.CopyFrom(internals.encode(inputs))
        outputs = _specs(signature.output_arg)
        entry.output_signature.CopyFrom(internals.encode(outputs))
    # A server may be watching the directory, and must not read half a file.
    content = model.SerializeToString(deterministic=True)
    internals.write_atomically(path, content)
    internals.write_fingerprint(directory)


def _inner_functions(library: Any) -> Iterator[Any]:
    """Each function that an op from `by_device.py` calls, directly or not."""
    unseen = {each.signature.name: each for each in library.function}
    nodes = [node for node in _nodes(library) if OP_NAME in node.name]
    while nodes:
        for called in _calls(nodes.pop()):
            if called.name in unseen:
                function = unseen.pop(called.name)
                nodes += function.node_def
                yield function


def _rename(library: Any, signature: Any, name: str) -> None:
    for node in _nodes(library):
        for called in _calls(node):
            if called.name == signature.name:
                called.name = name
    signature.name = name


def _nodes(library: Any) -> list[Any]:
    return [node for function in library.function for node in function.node_def]


def _calls(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        yield from (value.func, *value.list.func)


def _specs(arguments: Any) -> tuple[Any, ...]:
    return tuple(tf.TensorSpec(None, argument.type) for argument in arguments)
