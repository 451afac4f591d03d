"""Converts a saved model, for `keras-cudnn FILE --fix OUT`."""

import dataclasses
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from keras_cudnn.rules import CommandError

# What Keras raises for a file that it cannot load, or a model it cannot save.
_KERAS_ERRORS = (
    AttributeError,
    ImportError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
)


def check_paths(source: Path, target: Path) -> None:
    """Refuses a bad output before the time is spent on starting Keras."""
    problem = None
    if _is_same(source, target):
        problem = "it is the input, which is never overwritten"
    elif any(_is_same(source, folder) for folder in target.resolve().parents):
        problem = "it is inside the input, which is never changed"
    elif target.suffix != ".keras":
        problem = "its name must end in .keras"
    elif target.is_dir():
        problem = "it is a folder"
    elif not target.parent.is_dir():
        problem = "its folder does not exist"
    if problem:
        raise CommandError(f"Cannot write {str(target)!r}: {problem}.")


def convert_file(source: Path, target: Path, retrain: bool) -> Any:
    """Returns the result of `convert_to_cudnn`, once `target` is complete."""
    from keras.src.utils.cudnn_report.converter import convert_to_cudnn

    model, notes = _load(source)
    result = convert_to_cudnn(model, retrain=retrain)
    if target.exists():
        notes.append(f"The earlier {str(target)!r} was replaced.")
    _save(result.model, target)
    return dataclasses.replace(result, notes=notes + result.notes)


def _load(source: Path) -> tuple[Any, list[str]]:
    from keras.src.saving.saving_api import load_model
    from keras.src.utils.cudnn_report import config_reader
    from keras.src.utils.cudnn_report import saved_architecture

    try:
        root = saved_architecture.from_file(source)
    except config_reader.UnreadableModelError as error:
        raise CommandError(str(error)) from error
    failure = f"Cannot convert {str(source)!r}"
    if source.suffix == ".json":
        raise CommandError(f"{failure}: it has no weights. Pass a saved model.")
    if custom := [part.type_name for part in root.walk() if part.is_custom]:
        raise CommandError(
            f"{failure}: the file does not hold the code of the custom class "
            f"{custom[0]!r}. Load the model in Python, and pass it to "
            "keras.utils.convert_to_cudnn()."
        )
    notes = _keras_2_notes(*config_reader.read_config(source))
    try:
        return load_model(source, safe_mode=True), notes
    except _KERAS_ERRORS as error:
        notes.append(
            f"The compile settings did not load ({_cause(error)}). Compile the "
            "new model before you train it."
        )
    try:
        return load_model(source, compile=False, safe_mode=True), notes
    except _KERAS_ERRORS as error:
        raise CommandError(
            f"{failure}: Keras 3 cannot load it in safe mode "
            f"({_cause(error)}). If you can load it in Python, pass it to "
            "keras.utils.convert_to_cudnn() there."
        ) from error


def _keras_2_notes(config: Any, version: str) -> list[str]:
    is_old_hdf5 = version.startswith("2.") and "module" not in config
    if is_old_hdf5 and '"hard_sigmoid"' in json.dumps(config):
        return [
            "Keras 3 gives hard_sigmoid another slope than the Keras 2 that "
            "saved this file. Loading it has already changed its predictions."
        ]
    return []


def _save(model: Any, target: Path) -> None:
    """Writes under another name first, so that `target` is never partial."""
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as tmp:
            draft = Path(tmp, "draft.keras")
            model.save(draft)
            os.replace(draft, target)
    except _KERAS_ERRORS as error:
        message = f"Cannot write {str(target)!r}: {_cause(error)}."
        raise CommandError(message) from error


def _is_same(a: Path, b: Path) -> bool:
    """Sees through symbolic links, hard links and other spellings."""
    return a.exists() and b.exists() and a.samefile(b)


def _cause(error: BaseException) -> str:
    from keras.src.utils.cudnn_report.views import printable

    # Keras wraps the first error once for each layer that it passes through.
    while type(error) is TypeError and error.__context__:
        error = error.__context__
    text = getattr(error, "strerror", None) or " ".join(str(error).split())
    return printable(text.split(". ")[0].rstrip(".")[:200])
