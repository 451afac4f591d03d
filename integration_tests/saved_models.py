"""Saves or loads recurrent models with whichever Keras is on the path.

Usage: saved_models.py (save DIRECTORY | load DIRECTORY)...
Each step writes its predictions to DIRECTORY/STEP.npz. A Keras that has the
converter also saves a converted model, and one that remembers mask propagation.
"""

import sys
from functools import partial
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
WEIGHTS = "propagating.weights.h5"


def build(body):
    inputs = keras.Input(batch_shape=INPUTS.shape)
    return keras.Model(inputs, body(inputs))


def slow(x):
    cells = [layers.LSTMCell(4, recurrent_dropout=0.1), layers.GRUCell(2)]
    x = layers.RNN(cells, return_sequences=True)(x)
    return layers.Bidirectional(layers.LSTM(2, unroll=True))(x)


def stacked():
    stack = [layers.GRU(4, return_sequences=True), layers.GRU(2)]
    first = keras.Input(batch_shape=INPUTS.shape)
    return keras.Sequential([first, layers.Masking(), *stack])


def propagating():
    keras.config.enable_rnn_mask_propagation()
    model = stacked()
    keras.config.disable_rnn_mask_propagation()
    return model


def save(directory):
    makers = {name: partial(build, body) for name, body in MODELS.items()}
    if convert := getattr(keras.utils, "convert_to_cudnn", None):
        makers["converted"] = lambda: convert(build(slow)).model
        makers["propagating"] = propagating
    directory.mkdir(exist_ok=True)
    for name, make in makers.items():
        for file in (f"{name}.keras", f"{name}.h5"):
            model = make()
            model.save(directory / file)
            yield file, model
    if "propagating" in makers:
        model = propagating()
        model.save_weights(directory / WEIGHTS)
        yield WEIGHTS, model


def load(directory):
    for path in (*directory.glob("*.keras"), *directory.glob("*.h5")):
        if path.name == WEIGHTS:
            model = stacked()
            model.load_weights(path)
        else:
            model = keras.saving.load_model(path)
        yield path.name, model


def predict_twice(model):
    """The second call shows whether a stateful layer kept its state."""
    return [keras.ops.convert_to_numpy(model(INPUTS)) for _ in range(2)]


if __name__ == "__main__":
    print("Imported", keras.__file__)
    for step, directory in zip(sys.argv[1::2], map(Path, sys.argv[2::2])):
        models = {"save": save, "load": load}[step](directory)
        predictions = {file: predict_twice(model) for file, model in models}
        np.savez(directory / f"{step}.npz", **predictions)
