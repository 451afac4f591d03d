"""Saves or loads recurrent models with whichever Keras is on the path.

Usage: saved_models.py (save DIRECTORY | load DIRECTORY)...
Each step writes its predictions to DIRECTORY/STEP.npz.
"""

import sys
from pathlib import Path

import numpy as np

import keras
from keras import layers

MODELS = {
    "lstm": lambda x: layers.LSTM(4, return_sequences=True)(x),
    "gru": lambda x: layers.GRU(4)(x),
    "bidirectional_lstm": lambda x: layers.Bidirectional(layers.LSTM(4))(x),
    "bidirectional_gru": lambda x: layers.Bidirectional(layers.GRU(4))(x),
    "stateful": lambda x: layers.LSTM(4, stateful=True)(x),
    "masked": lambda x: layers.GRU(4, return_sequences=True)(
        layers.Masking()(x)
    ),
    "simple": lambda x: layers.SimpleRNN(4)(x),
    "cells": lambda x: layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)])(x),
    "without_cudnn": lambda x: layers.LSTM(4, use_cudnn=False)(x),
}
INPUTS = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
INPUTS[0, 3:] = 0


def save(name, path):
    inputs = keras.Input(batch_shape=INPUTS.shape)
    model = keras.Model(inputs, MODELS[name](inputs))
    model.save(path)
    return model


def load(name, path):
    return keras.saving.load_model(path)


def predict_twice(model):
    """The second call shows whether a stateful layer kept its state."""
    return [keras.ops.convert_to_numpy(model(INPUTS)) for _ in range(2)]


if __name__ == "__main__":
    print("Imported", keras.__file__)
    for step, directory in zip(sys.argv[1::2], map(Path, sys.argv[2::2])):
        obtain = {"save": save, "load": load}[step]
        directory.mkdir(exist_ok=True)
        predictions = {
            file: predict_twice(obtain(name, directory / file))
            for name in MODELS
            for file in (f"{name}.keras", f"{name}.h5")
        }
        np.savez(directory / f"{step}.npz", **predictions)
