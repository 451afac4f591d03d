"""Saves models, and predicts with them beside a simulated GPU."""

import contextlib
import inspect
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import keras
from keras import layers as L

STEPS = {"return_sequences": True}
SLOW = {"recurrent_dropout": 0.2}
# One row has padding on the left, and the other on the right.
X = np.random.default_rng(0).normal(size=(2, 4, 2)).astype("float32")
X[0, 0] = X[1, 2:] = 0

MODELS = {
    "plain": lambda: [L.LSTM(3, unroll=True, **STEPS), L.GRU(3, **SLOW)],
    "fused": lambda: [L.Bidirectional(L.LSTM(3, **SLOW, **STEPS))],
    "cells": lambda: [L.RNN([L.LSTMCell(3), L.LSTMCell(2)])],
    "backwards": lambda: [L.LSTM(3, go_backwards=True, **SLOW, **STEPS)],
    "dropout": lambda: [
        L.Bidirectional(L.LSTM(3, dropout=0.2, **SLOW, **STEPS))
    ],
    "swapped": lambda: [
        L.Bidirectional(
            L.GRU(3, go_backwards=True, **SLOW), backward_layer=L.GRU(3, **SLOW)
        )
    ],
    "masked": lambda: [
        L.Masking(),
        L.LSTM(3, **SLOW, **STEPS),
        L.GRU(3, **SLOW),
    ],
    "masked and unrolled": lambda: [
        L.Masking(),
        L.GRU(3, unroll=True, zero_output_for_mask=True, **STEPS),
    ],
}


def save(outcome, folder):
    for name, layers in MODELS.items():
        model = keras.Sequential([keras.Input(X.shape[1:]), *layers()])
        random = np.random.default_rng(1)
        model.set_weights([random.normal(size=w.shape) for w in model.weights])
        model.save(Path(folder, f"{name}.keras"))
    outcome.values["names"] = list(MODELS)


def predict(outcome, path):
    is_patched = hasattr(keras.utils, "explain_cudnn")
    simulate = _SIMULATORS["patched" if is_patched else keras.config.backend()]
    with simulate() as count:
        model = keras.saving.load_model(path)
        outcome.values["y"] = model.predict_on_batch(X)
        outcome.runtimes = {"cudnn"} if count() else set()


@contextlib.contextmanager
def _patched():
    from keras.src.testing.gpu_test_case import simulated_gpu

    with simulated_gpu() as log:
        yield lambda: log.forward


@contextlib.contextmanager
def _stock_tensorflow():
    """Borrows the simulator from this checkout."""
    from keras.src import testing

    mirror = str(Path(__file__).parents[2] / "keras/src/testing")
    sys.modules["keras.src.backend.tensorflow.recurrent"] = mock.Mock()
    with (
        mock.patch.object(testing, "__path__", [*testing.__path__, mirror]),
        _patched() as count,
    ):
        yield count


@contextlib.contextmanager
def _stock_jax():
    from jax.experimental import rnn

    def reference(x, h, c, weights, lengths, dropout, **sizes):
        unpacked = rnn.unpack_lstm_weights(weights, **sizes)
        return rnn.lstm_ref(x, h, c, *unpacked, lengths, dropout=0.0, **sizes)

    with (
        mock.patch.object(keras.src.backend.rnn, "_is_gpu_available"),
        mock.patch.object(rnn, "lstm", side_effect=reference) as kernel,
    ):
        yield lambda: kernel.call_count


@contextlib.contextmanager
def _stock_torch():
    """torch's ops also run on a CPU, once Keras takes that for a GPU."""
    import torch

    module = keras.src.backend.rnn
    with (
        mock.patch.dict(vars(module)),
        mock.patch.object(torch, "_VF", wraps=torch._VF) as ops,
    ):
        exec(inspect.getsource(module).replace('"cuda"', '"cpu"'), vars(module))
        module._is_cuda_cudnn_available = lambda: True
        yield lambda: ops.lstm.call_count + ops.gru.call_count


_SIMULATORS = {
    "patched": _patched,
    "jax": _stock_jax,
    "tensorflow": _stock_tensorflow,
    "torch": _stock_torch,
}
