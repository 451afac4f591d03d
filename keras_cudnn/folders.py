"""Finds the saved models, scripts and notebooks among other files."""

import mimetypes
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_cudnn.source import reading

_SUFFIXES = (".keras", ".h5", ".hdf5")
_UNZIPPED = ("config.json", "metadata.json", "model.weights.h5")
_MEDIA = ("audio/", "image/", "text/", "video/")
_MODEL_CLASSES = ("Functional", "Model", "Sequential")
# A model's JSON has one of these near its start, in any order of its keys.
_KERAS_KEY = re.compile(rb'"(batch_(input_)?shape|keras_version|trainable)":')
_HIDDEN = "it is hidden. Name it to check it."
_ENVIRONMENT = "it holds installed packages. Name it to check it."


class Find(NamedTuple):
    """Source, or what may hold a model. At most one of the reasons is set."""

    path: str
    why_skipped: str = ""
    why_unreadable: str = ""
    is_source: bool = False
    # Whether the user asked for this very file, so that it is never skipped.
    is_named: bool = False

    @property
    def is_model(self) -> bool:
        return not (self.is_source or self.why_skipped or self.why_unreadable)


def find_all(path: str, only: str | None, may_skip: bool) -> list[Find]:
    """`only` is "models" or "source", or `None` for both."""
    if os.path.isdir(path):
        return list(_search(path, only))
    is_named = not (may_skip and os.path.lexists(path))
    if only == "source" and _has_model_suffix(path):
        return [] if may_skip else [Find(path, "it is not source.")]
    # With `--only source`, a script may have any name.
    if only == "source" or (only is None and reading.is_source(path)):
        return [Find(path, is_source=True, is_named=is_named)]
    find = Find(path, is_named=True) if is_named else _identify(path, only)
    return [find] if find else []


def _search(top: str, only: str | None) -> Iterator[Find]:
    """Looks through a folder and all that it links to."""
    errors: list[OSError] = []
    entered = set()
    walk = os.walk(top, onerror=errors.append, followlinks=True)
    for folder, subfolders, files in walk:
        if (real := os.path.realpath(folder)) in entered:
            subfolders.clear()
            continue
        entered.add(real)
        for name in sorted(files):
            if find := _identify(os.path.join(folder, name), only):
                is_hidden = name.startswith(".")
                yield Find(find.path, _HIDDEN) if is_hidden else find
        names, subfolders[:] = sorted(subfolders), []
        for name in names:
            if why := _why_left_out(path := os.path.join(folder, name)):
                yield Find(path, why)
            else:
                subfolders.append(name)
    for error in errors:
        yield Find(error.filename, why_unreadable=f"{error.strerror}.")


def _why_left_out(folder: str) -> str:
    """These folders hold copies and libraries, not the user's own work."""
    name = os.path.basename(folder)
    if name.startswith("."):
        return _HIDDEN
    signs = (
        os.path.join(folder, sign) for sign in ("conda-meta", "pyvenv.cfg")
    )
    is_environment = name == "site-packages" or any(map(os.path.exists, signs))
    return _ENVIRONMENT if is_environment else ""


def _identify(file: str, only: str | None) -> Find | None:
    """Returns the source or the model that `file` may be, or be a part of."""
    if only != "models" and reading.is_source(file):
        return Find(file, is_source=True)
    if only == "source":
        return None
    path, folder = Path(file), os.path.dirname(file) or os.curdir
    try:
        if path.name in _UNZIPPED and _is_unzipped_model(path.parent):
            return Find(folder)
        is_regular = stat.S_ISREG(path.stat().st_mode)
        if _has_model_suffix(file):
            return Find(file)
        if path.name == "keras_metadata.pb":
            return Find(folder)
        if path.name == "saved_model.pb":
            if path.with_name("keras_metadata.pb").exists():
                return Find(folder)
            if any(map(_has_model_suffix, os.listdir(folder))):
                return Find(file, "it is a TensorFlow SavedModel.")
            return Find(folder)
        return _by_content(file) if is_regular else None
    except OSError as error:
        why = f"{error.strerror}."
        if os.path.islink(file):
            why = f"it is a link to {os.readlink(file)!r}: {why}"
        # What has no extension may be a folder of models, on an absent disk.
        is_other = path.suffix[1:].isalpha() and not _has_model_suffix(file)
        if is_other or has_weights_suffix(file):
            return Find(file, why_skipped=why)
        return Find(file, why_unreadable=why)


def has_weights_suffix(name: str) -> bool:
    return name.lower().endswith(".weights.h5")


def _has_model_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _is_unzipped_model(folder: Path) -> bool:
    """Other programs also write a config.json and a metadata.json."""
    config, metadata, weights = (folder / name for name in _UNZIPPED)
    if not os.path.lexists(config):
        return False
    if folder.suffix == ".keras":
        return True
    return metadata.is_file() and (
        os.path.lexists(weights)
        or _start(metadata).startswith(b'{"keras_version":')
    )


def _by_content(file: str) -> Find | None:
    from keras.src.utils.cudnn_report import config_reader

    # Opening each file of a data set would take long.
    if (mimetypes.guess_type(file)[0] or "").startswith(_MEDIA):
        return None
    start = _start(Path(file))
    # Keras 2 wrote HDF5 under any name.
    if start.startswith(b"\x89HDF"):
        return Find(file)
    if not (b'"class_name":' in start and _KERAS_KEY.search(start)):
        return None
    try:
        config, _ = config_reader.read_config(Path(file))
    except config_reader.UnreadableModelError:
        # A damaged model must fail the check, but a script or a log must not.
        return Find(file) if file.lower().endswith(".json") else None
    if isinstance(config, dict) and config.get("class_name") in _MODEL_CLASSES:
        return Find(file)
    return Find(file, "it is not a Sequential or functional model.")


def _start(path: Path) -> bytes:
    """Returns how a file begins, without JSON's white space and escapes."""
    with path.open("rb") as file:
        # Dropping zero bytes makes UTF-16 readable, which PowerShell writes.
        start = file.read(8192).replace(b"\0", b"")
    return re.sub(rb"\\[nrt]|[\s\\]", b"", start)
