"""The order in which a model calls its layers, live or from a saved config."""

import collections
import graphlib
from collections.abc import Hashable
from collections.abc import Iterator
from collections.abc import Mapping
from typing import Any
from typing import NamedTuple

from keras.src.utils.cudnn_report.architecture import Part

# A tensor is the key of the call that made it, and its index among the outputs.
Tensor = tuple[Hashable, int]

ALL = slice(None)
_CONSTANT: Tensor = (None, 0)
_LEADING = ("sequences", "inputs", "query", "value", "key")
_MASKS = ("mask", "attention_mask", "value_mask", "key_mask")


class Call(NamedTuple):
    key: Hashable
    part: Part
    inputs: list[Tensor]
    is_given_mask: bool
    # For `x[key]`, what it takes of each axis. Empty if that is not known.
    subscript: tuple[Any, ...] = ()
    # The `training` argument, if the graph gives it one.
    training: bool | None = None


class Graph(NamedTuple):
    """Each of `calls` comes after the calls whose outputs it takes."""

    inputs: list[Tensor]
    calls: list[Call]
    outputs: list[Tensor]


def graph_of(model: Part) -> Graph:
    """Returns the graph of a `Sequential` or `Functional` part."""
    if model.kind == "Sequential":
        parts = [p for p in model.children if p.kind != "InputLayer"]
        calls = [Call(i + 1, p, [(i, 0)], False) for i, p in enumerate(parts)]
        return Graph([(0, 0)], calls, [(len(calls), 0)])
    if model.saved is not None:
        return _without_mask_ops(_saved_graph(model.saved, model.children))
    return _without_mask_ops(_live_graph(model))


def _call(
    key: Hashable,
    part: Part,
    positional: list[Tensor],
    named: Mapping[str, list[Tensor]],
    arguments: list[Any],
) -> Call:
    others = [n for n in named if n not in _LEADING and not n.endswith("mask")]
    inputs = [t for name in (*_LEADING, *others) for t in named.get(name, [])]
    has_mask = any(named.get(name) for name in _MASKS)
    index = _index(arguments[-1]) if part.kind == "ops.GetItem" else ()
    return Call(key, part, positional + inputs, has_mask, index)


def _with_training(call: Call, kwargs: Mapping[str, Any]) -> Call:
    value = kwargs.get("training")
    return call._replace(training=value if isinstance(value, bool) else None)


def _index(key: Any) -> tuple[Any, ...]:
    """Turns a live or saved key into integers, `ALL`, `...` and `None`."""
    if isinstance(key, dict) and key.get("class_name") == "__tuple__":
        key = key.get("items") or key["config"]["value"]
    items = key if isinstance(key, (list, tuple)) else [key]
    return tuple(map(_index_item, items))


def _index_item(item: Any) -> Any:
    if isinstance(item, dict):
        if item.get("class_name") == "__ellipsis__":
            return ...
        bounds = item.get("config", item)
        if bounds.keys() == {"start", "stop", "step"}:
            item = slice(bounds["start"], bounds["stop"], bounds["step"])
    if isinstance(item, slice):
        is_whole = item.start is item.stop is item.step is None
        return ALL if is_whole else None
    return item if item is ... or type(item) is int else None


def _without_mask_ops(graph: Graph) -> Graph:
    """Drops the ops that only compute a mask, which Keras may add by itself."""
    needed, kept = {key for key, _ in graph.outputs}, []
    for call in reversed(graph.calls):
        if call.key in needed or not str(call.part.kind).startswith("ops."):
            needed.update(key for key, _ in call.inputs)
            kept.append(call)
    return graph._replace(calls=kept[::-1])


def _live_graph(model: Part) -> Graph:
    # Saved graphs must stay readable without the rest of Keras.
    from keras.src import tree

    function = model.layer
    parts = {id(part.layer): part for part in model.children}
    made: dict[int, Tensor] = {
        id(x): ("input", i) for i, x in enumerate(function.inputs)
    }

    def tensors(value: Any) -> list[Tensor]:
        flat = [x for x in tree.flatten(value) if hasattr(x, "shape")]
        return [made.get(id(x), _CONSTANT) for x in flat]

    calls = []
    for depth in sorted(function._nodes_by_depth, reverse=True):
        for node in function._nodes_by_depth[depth]:
            if node.is_input:
                continue
            operation, name = node.operation, type(node.operation).__name__
            path = f"{model.path}/{operation.name}"
            part = parts.get(id(operation)) or Part(
                path, name, f"ops.{name}", operation
            )
            named = {k: tensors(v) for k, v in node.arguments.kwargs.items()}
            positional = tensors(node.arguments.args)
            given = [*node.arguments.args, *node.arguments.kwargs.values()]
            call = _call(id(node), part, positional, named, given)
            calls.append(_with_training(call, node.arguments.kwargs))
            made |= {id(x): (id(node), i) for i, x in enumerate(node.outputs)}
    return Graph(tensors(function.inputs), calls, tensors(function.outputs))


def _references(value: Any) -> Iterator[list[Any]]:
    """Yields each `[layer, call, output]` in a part of a saved graph.

    Keras 2 adds the call's keyword arguments as a fourth item.
    """
    if isinstance(value, dict):
        for key in sorted(value):  # The order of `tree.flatten`.
            yield from _references(value[key])
    elif isinstance(value, list):
        if [type(item) for item in value[:3]] == [str, int, int]:
            yield value
        else:
            for item in value:
                yield from _references(item)


def _saved_graph(config: Mapping[str, Any], parts: list[Part]) -> Graph:
    entries = config["layers"]
    nodes = {entry["name"]: entry["inbound_nodes"] for entry in entries}
    # Keras 2 may number the calls of a nested model from 1, and Keras 3 does
    # so only in "output_layers". A file saves no unused call, so a layer's
    # calls are numbered from 1 if nothing refers to its call 0.
    used = collections.defaultdict(set)
    for name, index, *_ in _all_references(nodes, config["output_layers"]):
        used[name].add(index)
    nested = {
        entry["name"]
        for entry, part in zip(entries, parts)
        if part.kind == "Functional"
        and isinstance(nodes[entry["name"]][0], dict)
    }

    def tensors(value: Any, is_output: bool = False) -> list[Tensor]:
        found: list[Tensor] = []
        for name, index, output, *_ in _references(value):
            from_one = is_output if name in nested else 0 not in used[name]
            last = len(nodes.get(name, [])) - 1
            found.append(((name, max(min(index - from_one, last), 0)), output))
        return found

    calls = {}
    for entry, part in zip(entries, parts):
        for index, node in enumerate(entry["inbound_nodes"]):
            args, kwargs = _arguments(node)
            key = (entry["name"], index)
            named = {name: tensors(value) for name, value in kwargs.items()}
            if kwargs.get("initial_state") and not named["initial_state"]:
                named["initial_state"] = [_CONSTANT]
            given = [*args, *kwargs.values()]
            call = _call(key, part, tensors(args), named, given)
            calls[key] = _with_training(call, kwargs)
    needs = {k: [key for key, _ in call.inputs] for k, call in calls.items()}
    # Keras starts with the calls that are farthest from the outputs.
    depth: dict[Hashable, int] = collections.defaultdict(int)
    order = list(graphlib.TopologicalSorter[Any](needs).static_order())
    for later in reversed(order):
        for earlier in needs.get(later, []):
            depth[earlier] = max(depth[earlier], depth[later] + 1)
    outputs = tensors(config["output_layers"], is_output=True)
    met = _as_keras_meets_them(needs, [key for key, _ in outputs])
    ordered = [calls[key] for key in met | needs if key in calls]
    return Graph(
        tensors(config["input_layers"]),
        sorted(ordered, key=lambda call: -depth[call.key]),
        outputs,
    )


def _as_keras_meets_them(
    needs: Mapping[Any, list[Any]], outputs: list[Any]
) -> dict[Any, Any]:
    """Returns keys in the order in which Keras makes calls of equal depth."""
    finished, seen = [], set()
    pending = [(key, False) for key in reversed(outputs)]
    while pending:
        key, is_finished = pending.pop()
        if is_finished:
            finished.append(key)
        elif key not in seen:
            seen.add(key)
            pending.append((key, True))
            pending += [(each, False) for each in reversed(needs.get(key, []))]
    steps = ([key, *needs.get(key, [])] for key in reversed(finished))
    return dict.fromkeys(key for step in steps for key in step)


def _arguments(node: Any) -> tuple[Any, Mapping[str, Any]]:
    if isinstance(node, dict) and "kwargs" in node:
        return node["args"], node["kwargs"]
    kwargs = list(_references(node))[0][3:]
    return node, kwargs[0] if kwargs else {}


def _all_references(nodes: Mapping[str, Any], outputs: Any) -> list[list[Any]]:
    calls = [_arguments(node) for own in nodes.values() for node in own]
    return list(_references([[list(call) for call in calls], outputs]))
