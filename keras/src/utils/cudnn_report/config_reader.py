"""Reads the architecture's JSON out of a saved model, and nothing else."""

import io
import json
import os
import pathlib
import re
import sys
import zipfile
from collections.abc import Iterator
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
_NO_METADATA = (
    "it is a TensorFlow SavedModel without a keras_metadata.pb, so it holds no "
    "layers. Pass the model that it was exported from; for one saved by Keras "
    "2, load it with tf_keras and save it as .h5."
)
# A config from a format that Keras 3 cannot load names it under this key.
FOREIGN_FORMAT = "foreign_format"


class UnreadableModelError(ValueError):
    """A path holds no architecture that can be read."""


def read_config(source: str | os.PathLike[str]) -> tuple[Any, str]:
    """Returns a model's config, and its Keras version if that is stated.

    The content decides the format, since Keras 2 wrote HDF5 under any name.
    """
    if is_json_text(source):
        return _read_json(str(source))
    try:
        return _read(pathlib.Path(source))
    except OSError as error:
        raise UnreadableModelError(f"{error.strerror or error}.") from error


def is_json_text(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r'\s*{\s*"', source))


def _read(path: pathlib.Path) -> tuple[Any, str]:
    if path.is_dir():
        if any(path.glob("saved_model.pb*")):
            return _read_saved_model(path)
        if not (path / "config.json").is_file():
            message = f"it is a folder without a config.json. {_FORMATS}"
            raise UnreadableModelError(message)
        config, _ = _read(path / "config.json")
        return config, _folder_version(path / "metadata.json")
    if not path.is_file():
        raise UnreadableModelError(
            "there is no such file. Pass the path of a saved model, or a "
            "model or layer instance."
        )
    if path.name in ("saved_model.pb", "keras_metadata.pb"):
        return _read_saved_model(path.parent)
    with path.open("rb") as file:
        start = file.read(64)
        if start.startswith(b"PK"):
            return _read_zip(path)
        if start.startswith(b"\x89HDF"):
            return _read_hdf5(file)
        if b"version https://git-lfs" in start:
            raise UnreadableModelError(
                "it is a Git LFS pointer, not the model. Run `git lfs pull`."
            )
        return _read_json(start + file.read(MAX_BYTES))


def _read_zip(path: pathlib.Path) -> tuple[Any, str]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            texts = {}
            for name in {"config.json", "metadata.json"}.intersection(names):
                with archive.open(name) as member:
                    texts[name] = member.read(MAX_BYTES + 1)
    except zip_errors() as error:
        message = f"it is a truncated or damaged zip archive ({error})."
        raise UnreadableModelError(f"{message} {_COPY_AGAIN}") from error
    if "config.json" in texts:
        version = _version_in(texts.get("metadata.json", b""))
        return _parse(texts["config.json"]), version
    if names == ["model.weights.h5"]:
        raise UnreadableModelError(ONLY_WEIGHTS)
    raise UnreadableModelError(
        "it is a zip archive with no config.json at its top. If a model is "
        "inside, unzip it first."
    )


def _folder_version(metadata: pathlib.Path) -> str:
    if not metadata.is_file():
        return ""
    with metadata.open("rb") as file:
        return _version_in(file.read(MAX_BYTES))


def _version_in(metadata: bytes) -> str:
    """A model loads without its metadata.json, so damage there is no error."""
    try:
        return str(json.loads(metadata)["keras_version"])
    except (KeyError, RecursionError, TypeError, ValueError):
        return ""


def zip_errors() -> tuple[type[Exception], ...]:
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


def _read_json(text: str | bytes) -> tuple[Any, str]:
    """Reads `to_json()` output, or the model.json of TensorFlow.js."""
    config = _parse(text)
    if not (isinstance(config, dict) and "modelTopology" in config):
        return config, ""
    match config["modelTopology"]:
        # A converted model is wrapped, and one from JavaScript is not.
        case {"model_config": dict(model)} | ({"class_name": _} as model):
            version = str(config["modelTopology"].get("keras_version", ""))
            if version.startswith("tfjs"):
                version = "2.2"  # Its layers act as those of that Keras.
            return model | {FOREIGN_FORMAT: "TensorFlow.js"}, version
    raise UnreadableModelError(
        "it is a TensorFlow.js graph model, which holds no layers. Pass the "
        "model that it was converted from."
    )


def _read_saved_model(folder: pathlib.Path) -> tuple[Any, str]:
    if not (path := folder / "keras_metadata.pb").is_file():
        raise UnreadableModelError(_NO_METADATA)
    with path.open("rb") as file:
        _check_size(data := file.read(MAX_BYTES + 1))
    try:
        # It has a message for each layer, with its path and its JSON.
        messages = (dict(_fields(m)) for n, m in _fields(data) if n == 1)
        nodes = {
            fields[3]: json.loads(fields[5], object_hook=_untag_tuple)
            for fields in messages
        }
        root = nodes.pop(b"root")
        if "layers" not in root.get("config", {}):
            config = {"name": root["name"], "held": list(_recurrent(nodes))}
            # A `Sequential` has no config if one of its layers gave none.
            name = root["class_name"].replace("Sequential", "Model")
            root |= {"class_name": name, "config": config}
    except RecursionError as error:
        raise UnreadableModelError(TOO_DEEP) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        message = "its keras_metadata.pb is truncated or damaged."
        raise UnreadableModelError(f"{message} {_COPY_AGAIN}") from error
    version = str(root.get("keras_version", ""))
    return root | {FOREIGN_FORMAT: "SavedModel"}, version


def _untag_tuple(value: dict[str, Any]) -> Any:
    return value["items"] if value.get("class_name") == "__tuple__" else value


def _recurrent(nodes: dict[bytes, Any]) -> Iterator[Any]:
    """Yields a subclassed model's recurrent layers, or what wraps them."""
    outer: tuple[bytes, ...] = ()
    for path in sorted(nodes, key=lambda path: path.split(b".")):
        config = nodes[path].get("config", {})
        is_wanted = config.keys() & {"layer", "layers", "return_sequences"}
        if is_wanted and not path.startswith(outer):
            outer = (path + b".",)
            yield nodes[path]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the number and bytes of each protobuf field but the integers."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        size = _varint(stream)
        if wire_type == 2 and size <= len(message) - stream.tell():
            yield number, stream.read(size)
        elif wire_type != 0:
            raise ValueError(f"Field {number} is cut off, or of a wrong type.")


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("An integer is too long.")


def _check_size(text: str | bytes) -> None:
    if len(text) > MAX_BYTES:
        raise UnreadableModelError(
            f"its architecture is over the limit of {MAX_BYTES // 2**20} MiB, "
            "or it is not a model. Load the model and pass that."
        )
    if not text.strip():
        raise UnreadableModelError(f"it is empty. {_COPY_AGAIN}")


def _parse(text: str | bytes) -> Any:
    _check_size(text)
    try:
        config = json.loads(text)
        # `json.dump(model.to_json(), file)` encodes it twice.
        return json.loads(config) if isinstance(config, str) else config
    except RecursionError as error:
        raise UnreadableModelError(TOO_DEEP) from error
    except ValueError as error:
        message = f"it is truncated, or not a model (invalid JSON: {error})."
        raise UnreadableModelError(f"{message} {_FORMATS}") from error
