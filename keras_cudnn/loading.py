"""The parts of `--fix` that load a model: older files, and `--sample`.

Keras is imported inside the functions, once its backend has been chosen.
"""

import argparse
import contextlib
import json
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_cudnn import output
from keras_cudnn.rules import CommandError

# Keras puts the first layer's error between a count and a list of objects.
_FAILED_WEIGHTS = r"A total of \d+ .*? name=([^,>]+).*?>:(.*)List of objects"


def refusal(source: Path, why: str) -> CommandError:
    from keras.src.utils.cudnn_report.views import printable

    return CommandError(f"Cannot convert {str(source)!r}: {printable(why)}")


def convert(saved: Any, draft: Path, options: argparse.Namespace) -> Any:
    """Loads the file, and saves its conversion as `draft`."""
    from keras.src.utils.cudnn_convert import converter

    with _keeping_float64(saved):
        model, notes = _load_source(saved, draft.parent, options.weights)
        result = converter.edited_copy(
            model, options.retrain, saved.is_new_to_stock
        )
        result.notes += notes
        with _blamed_on(saved.path, "Keras 3 cannot save it"):
            result.model.save(draft)
            if saved.format == "archive":
                _copy_other_members(saved.path, draft)
        _measure(result, model, saved, draft, options.sample)
    return result


def compare(
    result: Any, saved: Any, draft: Path, options: argparse.Namespace
) -> None:
    with _keeping_float64(saved):
        model = _load(saved, draft.parent, compile=False)
        _measure(result, model, saved, draft, options.sample)


def _measure(
    result: Any, old: Any, saved: Any, draft: Path, file: str | None
) -> None:
    """Compares with the file that was written, and not with a model."""
    import keras
    from keras.src.utils.cudnn_convert import comparison

    with _blamed_on(saved.path, "its conversion does not load"):
        new = keras.saving.load_model(draft, compile=False)
    # A file holds no seed's state, and dropout may be on in inference.
    seeds = (
        [v for v in model.variables if v.name == "seed_generator_state"]
        for model in (old, new)
    )
    for source, target in zip(*seeds):
        target.assign(source)
    sample = None if file is None else _read_sample(Path(file), old)
    with _blamed_on(saved.path, f"it cannot run on {file or 'any input'!r}"):
        comparison.measure(result, old, new, sample)


def _load_source(
    saved: Any, scratch: Path, weights: str | None
) -> tuple[Any, list[str]]:
    if weights is not None:
        return _load_two_files(saved, Path(weights), scratch), []
    try:
        return _load(saved, scratch, compile=True), []
    except CommandError as error:
        note = (
            f"The compile settings did not load ({_cause(error.__cause__)}). "
            "Compile the new model before you train it."
        )
    return _load(saved, scratch, compile=False), [note]


def _load(saved: Any, scratch: Path, compile: bool) -> Any:
    import keras

    path = saved.path
    if saved.format == "archive" and path.is_file():
        path = _with_suffix(path, ".keras", scratch)
    with _blamed_on(saved.path, "Keras cannot load it"):
        return keras.saving.load_model(path, compile=compile, safe_mode=True)


def _load_two_files(saved: Any, weights: Path, scratch: Path) -> Any:
    import h5py

    import keras

    if not saved.root.entry.keys() & {"keras_version", "module"}:
        raise refusal(
            saved.path,
            "it does not say which Keras saved it. Add that version to its "
            'outermost object, as in "keras_version": "2.2.4".',
        )
    with _blamed_on(saved.path, "Keras cannot load it"):
        model = keras.models.model_from_json(json.dumps(saved.root.entry))
    if not model.built:
        raise refusal(
            saved.path,
            "it does not give the shape of its input. In Python, build the "
            "model, load its weights and call keras.utils.convert_to_cudnn().",
        )
    with _blamed_on(saved.path, f"{str(weights)!r} cannot be read as weights"):
        with weights.open("rb") as stream:
            if not h5py.is_hdf5(weights):
                raise ValueError("it is not an HDF5 file from save_weights()")
            with h5py.File(stream, "r") as file:
                count = _layers_with_weights(file)
    with _blamed_on(saved.path, f"{str(weights)!r} does not fit it"):
        # Keras would skip the weights of the layers that are left over.
        if count > (own := sum(bool(each.variables) for each in model.layers)):
            raise ValueError(f"it has weights for {count} layers, not {own}")
        model.load_weights(_with_suffix(weights, ".weights.h5", scratch))
    return model


def _layers_with_weights(file: Any) -> int:
    """Counts them in a `.weights.h5` file. Keras does so for older files."""
    names: list[str] = []
    file.visit(names.append)
    found = (re.match(r"layers/([^/]+)/(.*/)?vars/0$", name) for name in names)
    return 0 if "layer_names" in file.attrs else len({m[1] for m in found if m})


def _with_suffix(path: Path, suffix: str, scratch: Path) -> Path:
    """Keras knows its newer formats only by their names."""
    if path.name.endswith(suffix):
        return path
    return Path(shutil.copyfile(path, scratch / f"input{suffix}"))


def _copy_other_members(source: Path, draft: Path) -> None:
    """Keeps what a user has added to an archive, such as a list of labels."""
    from keras.src.utils.cudnn_convert import archive

    with archive.members(source) as old, zipfile.ZipFile(draft, "a") as new:
        for name, member in old.items():
            if name not in new.namelist() and not name.startswith("assets/"):
                with member.open() as file, new.open(name, "w") as copy:
                    shutil.copyfileobj(file, copy)


def _read_sample(path: Path, model: Any) -> Any:
    import numpy as np

    from keras.src import tree

    try:
        data = np.load(path, allow_pickle=False)
        arrays = {"arr_0": data} if isinstance(data, np.ndarray) else dict(data)
    except (EOFError, OSError, ValueError, zipfile.BadZipFile) as error:
        why = getattr(error, "strerror", None) or (
            "it is not an array of numbers or text from np.save() or np.savez()"
        )
        raise CommandError(f"Cannot read {str(path)!r}: {why}.") from error
    graph = getattr(model, "_functional", None) or model
    inputs = getattr(graph, "_inputs_struct", None)
    names = [getattr(x, "name", "arr_0") for x in tree.flatten(inputs)]
    by_position = [f"arr_{index}" for index in range(len(names))]
    choices = [names, by_position, *[list(arrays)] * (len(names) == 1)]
    for keys in choices:
        if len(keys) == len(names) and arrays.keys() >= set(keys):
            chosen = [arrays[key] for key in keys]
            break
    else:
        raise CommandError(
            f"Cannot use {str(path)!r}: it has the arrays {list(arrays)}, and "
            f"the model has the inputs {names}. Give np.savez() one array for "
            "each input, by name or in that order."
        )
    if not all(array.size for array in chosen):
        raise CommandError(f"Cannot use {str(path)!r}: it is empty.")
    return tree.pack_sequence_as(inputs, list(map(_native, chosen)))


def _native(array: Any) -> Any:
    """No framework takes an array in another machine's byte order."""
    return array.astype(array.dtype.newbyteorder("="))


@contextlib.contextmanager
def _keeping_float64(saved: Any) -> Iterator[None]:
    """By default, most backends would load `float64` weights as `float32`."""
    import keras

    before = keras.config.x64_mode()
    layers = [part for part in saved.root.walk() if part.kind != "InputLayer"]
    needs = any("float64" in str(layer.option("dtype")) for layer in layers)
    with contextlib.ExitStack() as stack:
        if needs:
            stack.callback(keras.config.set_x64_mode, before)
            with _blamed_on(saved.path, "it needs float64"):
                keras.config.set_x64_mode("explicit_x64")
        if needs and keras.config.backend() == "jax":
            import jax

            # Keras leaves its own flag on. Initializers need the other too.
            flags = jax.config
            stack.callback(flags.update, "jax_explicit_x64_dtypes", "warn")
            stack.callback(flags.update, "jax_enable_x64", flags.jax_enable_x64)
            flags.update("jax_enable_x64", True)
        yield


@contextlib.contextmanager
def _blamed_on(source: Path, what: str) -> Iterator[None]:
    from keras.src.utils.cudnn_convert import comparison
    from keras.src.utils.cudnn_convert import files

    errors: tuple[type[Exception], ...] = files.DAMAGE + (ImportError,)
    errors += comparison.input_errors()
    try:
        with warnings.catch_warnings():
            # The result speaks of masks, where they matter.
            warnings.filterwarnings("ignore", ".*does not support masking")
            yield
    except errors as error:
        if output.is_full(error):
            raise
        raise refusal(source, f"{what} ({_cause(error)}).") from error


def _cause(error: Any) -> str:
    from keras.src.utils.cudnn_convert import comparison

    # Keras wraps the first error once for each layer that it passes through.
    while type(error) is TypeError and error.__context__:
        error = error.__context__
    if match := re.match(_FAILED_WEIGHTS, str(error), re.DOTALL):
        error = ValueError(f"{match[1]}: {match[2]}")
    return getattr(error, "strerror", None) or comparison.summary_of(error)
