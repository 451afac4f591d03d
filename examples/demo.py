"""Shows the check of source, the error, the report and the fix.

With arguments, this is the `keras-cudnn` command.
"""

import os
import sys
from pathlib import Path

import numpy as np

import keras
from keras_cudnn.__main__ import main as check_files


def show_example() -> int:
    script = os.path.relpath(Path(__file__).with_name("train.py"))
    print(f"`keras-cudnn {script}` finds blockers without running it:\n")
    check_files([script])

    layers = keras.layers
    print("\nuse_cudnn=True names every reason why cuDNN cannot run:\n")
    encoder = layers.LSTM(
        64, "relu", recurrent_dropout=0.2, use_cudnn=True, name="encoder"
    )
    try:
        encoder(np.ones((8, 20, 16)), training=True)
    except keras.utils.CudnnUnavailableError as error:
        print(error)

    print("\nA model from a tutorial. Its report needs no GPU:\n")
    model = keras.Sequential(
        [
            keras.Input((20,), dtype="int32"),
            layers.Embedding(1000, 32, mask_zero=True),
            layers.Bidirectional(
                layers.LSTM(64, recurrent_dropout=0.2, name="lstm"),
                name="encoder",
            ),
            layers.RepeatVector(5),
            layers.LSTM(32, unroll=True, name="decoder"),
            layers.Dense(1),
        ],
        name="tutorial",
    )
    keras.utils.explain_cudnn(model).summary()

    print("\nThe converter keeps its weights and its predictions:\n")
    words = np.random.default_rng(0).integers(1000, size=(8, 20))
    result = keras.utils.convert_to_cudnn(model, sample=words)
    print(result)

    report = keras.utils.explain_cudnn(result.model, backend="torch")
    report.raise_if_incompatible(strict=True)
    print("\nThe new model passes the strict gate for an NVIDIA GPU.")
    return 0


if __name__ == "__main__":
    sys.exit(check_files() if sys.argv[1:] else show_example())
