"""Tells what a model's file holds, since its name may mislead.

Keras 2 wrote HDF5 under any name, even one that ends in `.keras`.
"""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from typing import Any

from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib
from keras.src.utils.module_utils import h5py

_HDF5 = b"\x89HDF\r\n\x1a\n"
_GIT_LFS = b"version https://git-lfs"


def _start_of(path: Any) -> bytes | None:
    if not isinstance(path, (str, os.PathLike)) or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read(len(_GIT_LFS))


def is_hdf5(path: Any) -> bool:
    return (_start_of(path) or b"").startswith(_HDF5)


def has_legacy_weights(path: Any) -> bool:
    if not is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return "layer_names" in file.attrs or "model_config" in file.attrs


def reject_damaged(path: Any) -> None:
    """Raises if a local file cannot be a model, whatever its name."""
    start = _start_of(path)
    if start == b"":
        cause = "is empty"
    elif start == _GIT_LFS:
        cause = "is only a Git LFS pointer. Fetch it with `git lfs pull`"
    elif start and start.startswith(b"PK") and not zipfile.is_zipfile(path):
        cause = "is a zip archive that is cut short or damaged"
    elif start and start.startswith(b"PK") and str(path).endswith(".h5"):
        cause = "is a zip archive, so its name must end in `.keras`"
    elif start and str(path).endswith(".keras") and not is_hdf5(path):
        if zipfile.is_zipfile(path):
            return
        cause = "is neither a zip archive nor an HDF5 file"
    else:
        return
    raise ValueError(f"The file at filepath={path} {cause}.")


def reject_incomplete_hdf5(path: Any) -> None:
    """Raises if the file holds only a part of a model."""
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            return
        try:
            is_readable = isinstance(
                json.loads(file.attrs["model_config"]), dict
            )
        except json.JSONDecodeError:
            is_readable = False
        if not is_readable:
            cause = "its architecture is not a JSON object"
        elif "model_weights" not in file:
            cause = "it has no weights"
        elif missing := next(_missing_weights(file), None):
            cause = f"it lacks the weights {missing!r}"
        else:
            return
    raise ValueError(f"The file at filepath={path} is damaged: {cause}.")


@contextlib.contextmanager
def naming_missing_version(path: Any) -> Iterator[None]:
    """Without its version, a model from Keras 2 is read as one from Keras 3."""
    config = ""
    if is_hdf5(path):
        with h5py.File(path, "r") as file:
            if "keras_version" not in file.attrs:
                config = str(file.attrs.get("model_config", ""))
    # Keras 3 calls this `batch_shape`.
    if '"batch_input_shape"' not in config:
        yield
        return
    cause = (
        f"The file at filepath={path} is from Keras 2 or older, and lacks the "
        "`keras_version` attribute that says how to read it. With h5py, set "
        "that to the version that saved it, such as '2.2.4', on the file and "
        "on its group 'model_weights'."
    )
    if '"hard_sigmoid"' in config:
        # This would load, and silently get Keras 3's flatter function.
        raise ValueError(cause)
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{cause} Loading failed with: {error}") from error


def _missing_weights(file: Any) -> Iterator[str]:
    """Yields what the file lists among its weights, and does not hold."""
    listed = legacy_h5_format.load_attributes_from_hdf5_group
    root = saving_lib.safe_get_h5_group(file, "model_weights")
    for layer in listed(root, "layer_names"):
        try:
            group = saving_lib.safe_get_h5_group(root, layer)
        except KeyError:
            yield layer
            continue
        for name in listed(group, "weight_names"):
            try:
                saving_lib.safe_get_h5_dataset(group, name)
            except KeyError:
                yield f"{layer}/{name}"
