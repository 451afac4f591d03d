"""Finds the saved models in a folder."""

import os
from collections.abc import Iterator

from keras_cudnn.rules import CommandError


def models_in(path: str) -> list[str]:
    """Returns the models under `path`, or none if it is no folder of models."""
    if not os.path.isdir(path):
        return []
    return list(_walk(path))


def _walk(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise CommandError(f"Cannot list {error.filename!r}: {error.strerror}.")

    for folder, subfolders, files in os.walk(top, onerror=refuse):
        if _is_one_model(files):
            subfolders.clear()
            yield folder
            continue
        # Hidden folders hold copies and environments, not the user's models.
        subfolders[:] = sorted(s for s in subfolders if not s.startswith("."))
        for name in sorted(files):
            if _is_model_file(name):
                yield os.path.join(folder, name)


def _is_model_file(name: str) -> bool:
    name = name.lower()
    is_model = name.endswith((".keras", ".h5", ".hdf5"))
    return is_model and not name.endswith(".weights.h5") and name[0] != "."


def _is_one_model(names: list[str]) -> bool:
    """Whether a folder with these files is an unzipped or exported model."""
    is_unzipped = {"config.json", "metadata.json"} <= set(names)
    is_exported = "saved_model.pb" in names
    return (is_unzipped or is_exported) and not any(map(_is_model_file, names))
