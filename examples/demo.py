"""Says whether a saved model, or a built-in example, can use cuDNN.

The exit status is 1 if a layer of the saved model has a configuration that
rules out cuDNN, and 2 if the file cannot be read.
"""

import argparse
import re
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import keras

# What Keras's loader raises, depending on which part of the file is wrong.
LOAD_ERRORS = (
    AttributeError,
    EOFError,
    ImportError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
IN_YOUR_CODE = (
    "Load it in your own code and call keras.utils.explain_cudnn(model)."
)


class UnreadableModelError(Exception):
    pass


def load(path: Path) -> Any:
    if not path.exists():
        raise UnreadableModelError("there is no such file.")
    if path.is_file() and path.suffix not in (".keras", ".h5", ".hdf5"):
        raise UnreadableModelError("a saved model's name ends in .keras.")
    if path.is_file() and path.suffix == ".keras":
        if not zipfile.is_zipfile(path):
            raise UnreadableModelError(
                "it is damaged or incomplete: a .keras file is a zip archive."
            )
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except LOAD_ERRORS as error:
        raise UnreadableModelError(explain_failure(error)) from error


def explain_failure(error: Exception) -> str:
    text = str(error)
    if names := re.findall(r"Could not locate \w+ '([^']+)'", text):
        return f"it needs the custom object '{names[-1]}'. {IN_YOUR_CODE}"
    if "safe_mode" in text:
        return (
            "it holds Python code, such as a Lambda layer, which safe mode "
            f"does not run. {IN_YOUR_CODE}"
        )
    # Keras puts the whole config before the cause.
    cause = text.rpartition("Exception encountered: ")[2].strip()[:300]
    return f"it is damaged or not a model ({type(error).__name__}: {cause})"


def check(path: Path) -> int:
    try:
        model = load(path)
    except UnreadableModelError as error:
        print(f"Cannot read {path}: {error}", file=sys.stderr)
        return 2
    report = keras.utils.explain_cudnn(model)
    report.summary()
    try:
        report.raise_if_incompatible()
    except NotImplementedError:
        print("\nA layer's configuration rules out cuDNN.", file=sys.stderr)
        return 1
    return 0


def show_example() -> int:
    layers = keras.layers
    print("use_cudnn=True names every reason why cuDNN cannot run:\n")
    encoder = layers.LSTM(
        64, "relu", recurrent_dropout=0.2, use_cudnn=True, name="encoder"
    )
    try:
        encoder(np.ones((8, 20, 16)), training=True)
    except NotImplementedError as error:
        print(error)

    print("\nkeras.utils.explain_cudnn(model) needs no GPU:\n")
    model = keras.Sequential(
        [
            layers.Embedding(1000, 32, mask_zero=True),
            layers.Bidirectional(
                layers.LSTM(64, return_sequences=True, name="lstm"),
                name="encoder",
            ),
            layers.LSTM(32, activation="relu", name="summary"),
            layers.Dense(1),
        ],
        name="classifier",
    )
    keras.utils.explain_cudnn(model).summary()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser("shell/demo.sh", description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, metavar="MODEL.keras")
    path = parser.parse_args().model
    return check(path) if path else show_example()


if __name__ == "__main__":
    sys.exit(main())
