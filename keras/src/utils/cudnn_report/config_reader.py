"""Reads the architecture's JSON out of a saved model, and nothing else."""

import json
import os
import pathlib
import re
import sys
import zipfile
from typing import Any
from typing import BinaryIO

MAX_BYTES = 32 * 2**20
TOO_DEEP = "it is nested too deeply for a model. Check where it came from."

_HDF5_ERRORS = (
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)
_FORMATS = "Pass a .keras or .h5 file from model.save(), or to_json() output."
_COPY_AGAIN = "Download, copy or save it again."
ONLY_WEIGHTS = (
    "it holds only weights, and no architecture. Build the model in code and "
    "pass that, or save it whole with model.save()."
)
_SAVED_MODEL = (
    "it is a TensorFlow SavedModel, which Keras 3 cannot load as layers. Pass "
    "the model that it was exported from; for one saved by Keras 2, load it "
    "with tf_keras and save it as .h5."
)


class UnreadableModelError(ValueError):
    """A path holds no architecture that can be read."""


def read_config(source: str | os.PathLike[str]) -> tuple[Any, str]:
    """Returns a model's config, and its Keras version if that is stated.

    The content decides the format, since Keras 2 wrote HDF5 under any name.
    """
    if is_json_text(source):
        return _parse(str(source)), ""
    try:
        return _read(pathlib.Path(source))
    except OSError as error:
        raise UnreadableModelError(f"{error.strerror or error}.") from error


def is_json_text(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r'\s*{\s*"', source))


def _read(path: pathlib.Path) -> tuple[Any, str]:
    if path.is_dir():
        if any(path.glob("saved_model.pb*")):
            raise UnreadableModelError(_SAVED_MODEL)
        if not (path / "config.json").is_file():
            message = f"it is a folder without a config.json. {_FORMATS}"
            raise UnreadableModelError(message)
        path /= "config.json"
    if not path.is_file():
        raise UnreadableModelError(
            "there is no such file. Pass the path of a saved model, or a "
            "model or layer instance."
        )
    if path.name in ("saved_model.pb", "keras_metadata.pb"):
        raise UnreadableModelError(_SAVED_MODEL)
    with path.open("rb") as file:
        start = file.read(64)
        if start.startswith(b"PK"):
            return _parse(_read_zip(path)), "2.12"  # The first with zips.
        if start.startswith(b"\x89HDF"):
            return _read_hdf5(file)
        if b"version https://git-lfs" in start:
            raise UnreadableModelError(
                "it is a Git LFS pointer, not the model. Run `git lfs pull`."
            )
        return _parse(start + file.read(MAX_BYTES)), ""


def _read_zip(path: pathlib.Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "config.json" in names:
                with archive.open("config.json") as member:
                    return member.read(MAX_BYTES + 1)
    except _zip_errors() as error:
        message = f"it is a truncated or damaged zip archive ({error})."
        raise UnreadableModelError(f"{message} {_COPY_AGAIN}") from error
    if names == ["model.weights.h5"]:
        raise UnreadableModelError(ONLY_WEIGHTS)
    raise UnreadableModelError(
        "it is a zip archive with no config.json at its top. If a model is "
        "inside, unzip it first."
    )


def _zip_errors() -> tuple[type[Exception], ...]:
    errors = [EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile]
    # Python can be built without these. `zipfile` has loaded those it has.
    for module, name in (("zlib", "error"), ("lzma", "LZMAError")):
        errors.append(getattr(sys.modules.get(module), name, OSError))
    return tuple(errors)


def _read_hdf5(stream: BinaryIO) -> tuple[Any, str]:
    import h5py  # It is slow to import, and only this format needs it.

    try:
        # Given a path, HDF5 would refuse a file that someone else has open.
        with h5py.File(stream, "r") as file:
            text = file.attrs.get("model_config")
            version = file.attrs.get("keras_version", "")
    except _HDF5_ERRORS as error:
        message = f"it is a truncated or damaged HDF5 file ({error})."
        raise UnreadableModelError(f"{message} {_COPY_AGAIN}") from error
    if not isinstance(text, (str, bytes)):
        raise UnreadableModelError(ONLY_WEIGHTS)
    if isinstance(version, bytes):
        version = version.decode("latin-1")
    return _parse(text), str(version)


def _parse(text: str | bytes) -> Any:
    if len(text) > MAX_BYTES:
        raise UnreadableModelError(
            f"its architecture is over the limit of {MAX_BYTES // 2**20} MiB, "
            "or it is not a model. Load the model and pass that."
        )
    if not text.strip():
        raise UnreadableModelError(f"it is empty. {_COPY_AGAIN}")
    try:
        config = json.loads(text)
        # `json.dump(model.to_json(), file)` encodes it twice.
        return json.loads(config) if isinstance(config, str) else config
    except RecursionError as error:
        raise UnreadableModelError(TOO_DEEP) from error
    except ValueError as error:
        message = f"it is truncated, or not a model (invalid JSON: {error})."
        raise UnreadableModelError(f"{message} {_FORMATS}") from error
