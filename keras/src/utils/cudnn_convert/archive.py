"""Converts a `.keras` file of Keras 3, by editing a copy of it.

It needs no framework, and nothing that the file names is imported or called.
Every member is copied as it is, except for what the changes touch.
"""

import collections
import contextlib
import copy
import json
import pathlib
import shutil
import zipfile
from collections.abc import Callable
from collections.abc import Iterator
from functools import partial
from typing import Any
from typing import NamedTuple

from keras.src.backend.common import stock_arguments
from keras.src.utils.cudnn_convert.plan import LAYER_OF
from keras.src.utils.cudnn_convert.plan import MODELS
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_convert.stock_keras import StockKeras
from keras.src.utils.cudnn_report.architecture import Part

CONFIG, WEIGHTS = "config.json", "model.weights.h5"
# Early Keras 3 saved this name, which unpatched Keras 3.16.0 cannot load.
EARLY_NAME = "OrthogonalInitializer"
_CHUNK = 2**20
# Of the classes whose groups matter here, these have names of several words.
_GROUPS = {
    "GRUCell": "gru_cell",
    "LSTMCell": "lstm_cell",
    "TimeDistributed": "time_distributed",
}

Entry = dict[str, Any]


class Member(NamedTuple):
    info: zipfile.ZipInfo
    open: Callable[[], Any]


@contextlib.contextmanager
def members(source: pathlib.Path) -> Iterator[dict[str, Member]]:
    """Lists the files of a model by name, whether it is zipped or a folder."""
    if not source.is_dir():
        with zipfile.ZipFile(source) as archive:
            yield {
                info.filename: Member(info, partial(archive.open, info))
                for info in archive.infolist()
            }
        return
    found = {}
    for path in sorted(filter(pathlib.Path.is_file, source.rglob("*"))):
        name = path.relative_to(source).as_posix()
        info = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
        found[name] = Member(info, partial(path.open, "rb"))
    yield found


def write(
    source: pathlib.Path, target: pathlib.Path, stock: StockKeras
) -> None:
    """Writes the model at `source` to `target`, as `stock.plan` changes it.

    The folder of `target` also serves for a temporary copy of the weights.
    """
    plan = stock.plan
    with members(source) as files, zipfile.ZipFile(target, "w") as archive:
        with files[CONFIG].open() as file:
            text = file.read()
        config = json.loads(text, object_hook=_with_todays_name)
        places = list(_places(plan.root, config, "", "", set(plan.new_layers)))
        weights = target.with_name(WEIGHTS)
        if plan.new_layers or not plan.keeps_predictions:
            with files[WEIGHTS].open() as file, weights.open("wb") as draft:
                shutil.copyfileobj(file, draft, _CHUNK)
            _edit_weights(weights, places, plan)
        else:
            _check_weights(files[WEIGHTS])
        # Inner layers come first, since a new layer takes in its cell's config.
        for place in reversed(places):
            _edit_entry(place, stock)
        for name, member in files.items():
            info = copy.copy(member.info)
            info.filename = _new_name(name, places)
            if name == CONFIG and config != json.loads(text):
                archive.writestr(info, json.dumps(config))
                continue
            if name == WEIGHTS and weights.exists():
                info.file_size = weights.stat().st_size
                member = Member(info, partial(weights.open, "rb"))
            with member.open() as file, archive.open(info, "w") as draft:
                shutil.copyfileobj(file, draft, _CHUNK)


def _with_todays_name(entry: Entry) -> Entry:
    if entry.get("module") == "keras.initializers":
        if entry.get("class_name") == EARLY_NAME:
            entry["class_name"] = "Orthogonal"
    return entry


class _Place(NamedTuple):
    """One use of a part. A shared part has an entry in the config for each."""

    part: Part
    entry: Entry
    # The group that holds its weights, before and after the conversion.
    group: str
    new_group: str


def _places(
    part: Part, entry: Entry, group: str, new_group: str, new: set[Part]
) -> Iterator[_Place]:
    """Follows the names that Keras gives the groups of a weights file."""
    yield _Place(part, entry, group, new_group)
    config = entry["config"]
    if part.kind in (*MODELS, "StackedRNNCells"):
        key = "layers" if part.kind in MODELS else "cells"
        entries = config[key]
        names = _group_names(key, [child.type_name for child in part.children])
        new_names = _group_names(
            key, [_new_class(child, new) for child in part.children]
        )
    elif part.kind == "Bidirectional":
        if not config.get("backward_layer"):
            raise ValueError(f"{part.path} has no backward layer")
        entries = [config["layer"], config["backward_layer"]]
        names = new_names = ["forward_layer", "backward_layer"]
    elif part.kind in ("RNN", "TimeDistributed"):
        names = new_names = ["cell" if part.kind == "RNN" else "layer"]
        entries = [config[names[0]]]
    else:
        return
    for child, own, name, new_name in zip(
        part.children, entries, names, new_names, strict=True
    ):
        paths = f"{group}/{name}", f"{new_group}/{new_name}"
        yield from _places(child, own, *paths, new)


def _new_class(part: Part, new: set[Part]) -> str:
    if part not in new:
        return part.type_name
    is_stack = part.children != part.cells()
    return "Sequential" if is_stack else LAYER_OF[str(part.children[0].kind)]


def _group_names(parent: str, classes: list[str]) -> list[str]:
    """Names each group after its class, as in "lstm", then "lstm_1"."""
    uses: collections.Counter[str] = collections.Counter()
    names = []
    for name in classes:
        name = _GROUPS.get(name, name.lower())
        names.append(f"{name}_{uses[name]}" if uses[name] else name)
        uses[name] += 1
    return [f"{parent}/{name}" for name in names]


def _new_name(name: str, places: list[_Place]) -> str:
    """A layer's assets lie in a folder that has the name of its group."""
    for place in reversed(places) if name.startswith("assets/") else ():
        if name.startswith(folder := f"assets{place.group}/"):
            return f"assets{place.new_group}/{name.removeprefix(folder)}"
    return name


def _edit_entry(place: _Place, stock: StockKeras) -> None:
    part, entry, plan = place.part, place.entry, stock.plan
    arguments = plan.arguments.get(part, {})
    if arguments:
        config = entry["config"]
        config.update({k: v for k, v in arguments.items() if k in config})
    made = _as_layers(part, entry) if part in plan.new_layers else [entry]
    for each in made:
        stock_arguments.write(each, stock.arguments.get(part, {}))


def _as_layers(rnn: Part, entry: Entry) -> list[Entry]:
    """Rewrites the entry of an `RNN`. Returns those of the new layers."""
    loop = dict(entry["config"])
    cell = loop.pop("cell")
    if rnn.children == rnn.cells():
        entry.update(_layer_entry(cell, loop))
        return [entry]
    *inner, last = cell["config"]["cells"]
    passes_on = {"return_sequences": True, "activity_regularizer": None}
    made = [_layer_entry(each, loop | passes_on) for each in inner]
    made.append(_layer_entry(last, loop))
    for index, each in enumerate(made):
        each["config"]["name"] = f"{loop['name']}_{index}"
    chain = {name: loop[name] for name in ("name", "trainable", "dtype")}
    entry.update(module="keras", class_name="Sequential")
    entry["config"] = chain | {"layers": made}
    entry.pop("build_config", None)
    return made


def _layer_entry(cell: Entry, loop: Entry) -> Entry:
    return {
        "module": "keras.layers",
        "class_name": LAYER_OF[cell["class_name"]],
        "config": cell["config"] | loop,
        "registered_name": None,
    }


def _check_weights(member: Member) -> None:
    import h5py  # It is slow to import, and a check does not need it.

    with member.open() as stream, h5py.File(stream, "r") as file:
        if not len(file):
            raise ValueError("its weights file is empty")


def _edit_weights(path: pathlib.Path, places: list[_Place], plan: Plan) -> None:
    import h5py

    with h5py.File(path, "r+") as file:
        # The weights of a shared part are only in the first place that has it.
        saved = [p for p in places if _has_group(file, p.group or "/")]
        needed = [
            p for p, new in plan.arguments.items() if "reset_after" in new
        ]
        found = {place.part for place in saved}
        for part in {*needed, *plan.new_layers, *plan.gate_factors} - found:
            raise ValueError(f"it has no weights for {part.path}")
        for part, _, group, _ in saved:
            cell = f"{group}/cell" if part.kind in ("GRU", "LSTM") else group
            if part in plan.gate_factors:
                _scale_gates(file, f"{cell}/vars", plan.gate_factors[part])
            if part in needed:
                _add_recurrent_bias(file, f"{cell}/vars/2")
            # The optimizer's moments belong to another function now.
            if not plan.keeps_predictions and f"{group}/optimizer" in file:
                del file[f"{group}/optimizer"]
        for part, _, group, _ in saved:
            if part in plan.new_layers and part.children != part.cells():
                _split_stack(file, group, part)
        _rename_groups(file, saved)


def _has_group(file: Any, path: str) -> bool:
    """Whether the group is there, and not behind a link to another file."""
    import h5py

    steps = path.split("/")
    for count in range(2, len(steps) + 1):
        if (step := "/".join(steps[:count])) != "/":
            if not isinstance(file.get(step, getlink=True), h5py.HardLink):
                return False
    return True


def _scale_gates(file: Any, group: str, factors: tuple[float, ...]) -> None:
    import numpy as np

    # These are the kernel, the recurrent kernel and the bias.
    for path in (f"{group}/{index}" for index in range(3)):
        if _has_group(file, path):
            old = file[path]
            if old.external or old.is_virtual:
                raise ValueError(f"{path} is stored in another file")
            # HDF5 holds bfloat16 as raw bytes, which stay as they are.
            if old.dtype.kind == "f":
                width = old.shape[-1] // len(factors)
                old[...] = old[()] * np.repeat(factors, width)


def _add_recurrent_bias(file: Any, path: str) -> None:
    """With `reset_after=True` a GRU has a second bias, which starts at zero."""
    if _has_group(file, path):
        old = file.pop(path)
        new = file.create_dataset(path, (2, *old.shape), old.dtype)
        new[0] = old[()]
        new.attrs.update(old.attrs)


def _split_stack(file: Any, group: str, stack: Part) -> None:
    cells = [cell.type_name for cell in stack.cells()]
    sources = _group_names(f"{group}/cell/cells", cells)
    targets = _group_names(f"{group}/layers", [LAYER_OF[c] for c in cells])
    for source, target in zip(sources, targets):
        if not _has_group(file, source):
            raise ValueError(f"it has no weights for {stack.path}")
        file.create_group(f"{target}/vars")
        file.move(source, f"{target}/cell")
    del file[f"{group}/cell"]


def _rename_groups(file: Any, places: list[_Place]) -> None:
    # Two groups may swap names, so each first moves out of the way.
    moves = []
    for place in reversed(places):
        old, new = (p.rpartition("/")[2] for p in place[2:])
        if old != new:
            parent = file[place.group].parent
            parent.move(old, f"{old} moving")
            moves.append((parent, f"{old} moving", new))
    for parent, old, new in moves:
        parent.move(old, new)
