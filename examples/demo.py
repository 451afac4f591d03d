"""Shows the error and the report. With arguments, it is `keras-cudnn`."""

import sys

import numpy as np

import keras
from keras_cudnn.__main__ import main as check_files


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


if __name__ == "__main__":
    sys.exit(check_files() if sys.argv[1:] else show_example())
