"""Tells by their names which variables a layer's saved weights belong to.

Keras 2 saved a layer's frozen weights last. Its config does not record every
frozen part, such as a cell or one half of a `Bidirectional`.
"""

import collections
import re
from collections.abc import Iterator
from collections.abc import Sequence
from typing import Any

from keras.src import layers

_PART = re.compile(r"(forward|backward)_.*|(query|key|value|attention_output)")


def as_named(
    layer: layers.Layer, variables: Sequence[Any], names: Sequence[str]
) -> list[Any]:
    """Reorders `variables` as `names`, unless those say nothing about it."""
    paths = [name.split("/")[:-1] for name in names]
    part_of = dict(_parts(layer))
    parts = [part_of.get(id(variable)) for variable in variables]

    inner = list(_rebuilt_layers(layer))
    owner_of = {id(v): each.name for each in inner for v in each.weights}
    owners = [owner_of.get(id(variable)) for variable in variables]
    known = set(owner_of.values())
    saved_owners = [next((p for p in ps if p in known), None) for ps in paths]
    # The user may have named a layer "query" or "forward_net".
    taken = {layer.name, *known}
    saved_parts = [_part_in([p for p in ps if p not in taken]) for ps in paths]
    # A variable's name may differ from its layer's, so all have to fit.
    if not _are_alike(owners, saved_owners):
        owners = saved_owners = [None] * len(variables)
    if not _are_alike(parts, saved_parts):
        parts = saved_parts = [None] * len(variables)
    if parts != saved_parts and not any(owners) and _has_twins(layer):
        raise ValueError(
            f"Layer '{layer.name}' was saved with a part frozen, which changed "
            "the order of its weights, and their names do not tell the layers "
            "inside it apart. Freeze the same part before `load_weights()`, "
            "or unfreeze it in Keras 2 and save the model again."
        )
    queues = collections.defaultdict(list)
    for key, variable in zip(zip(owners, parts), variables):
        queues[key].append(variable)
    keys = list(zip(saved_owners, saved_parts))
    if not _are_alike(list(zip(owners, parts)), keys):
        return list(variables)
    return [queues[key].pop(0) for key in keys]


def _are_alike(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return collections.Counter(first) == collections.Counter(second)


def _part_in(path: Sequence[str]) -> str | None:
    matches = filter(None, map(_PART.fullmatch, reversed(path)))
    return next((match[1] or match[2] for match in matches), None)


def _parts(layer: layers.Layer) -> Iterator[tuple[int, str]]:
    """Yields the id of each variable whose saved name holds a fixed word."""
    for holder in layer._flatten_layers():
        parts = {}
        if isinstance(holder, layers.Bidirectional):
            parts["forward"] = holder.forward_layer
            parts["backward"] = holder.backward_layer
        elif isinstance(holder, layers.MultiHeadAttention):
            children = holder._flatten_layers(False, recursive=False)
            parts = {child.name: child for child in children}
        for name, part in parts.items():
            yield from ((id(variable), name) for variable in part.weights)


def _has_twins(layer: layers.Layer) -> bool:
    return any(
        sum(isinstance(each, kind) for each in layer._flatten_layers()) > 1
        for kind in (layers.Bidirectional, layers.MultiHeadAttention)
    )


def _rebuilt_layers(layer: layers.Layer) -> Iterator[layers.Layer]:
    """Only a model that was made from its config has the saved names."""
    if type(layer) is layers.TimeDistributed:
        yield from _rebuilt_layers(layer.layer)
    elif hasattr(layer, "_saved_as"):
        for inner in layer.layers:
            yield from list(_rebuilt_layers(inner)) or [inner]
