"""A stacked, padded text classifier, written as a user would write it."""

import time
from typing import Any

import numpy as np

import keras
from benchmarks.corpus import PACKAGES
from benchmarks.corpus import Corpus


def fit_classifier(corpus: Corpus, epochs: int) -> dict[str, Any]:
    """Times a new model's `fit`, with its tracing and compiling."""
    keras.utils.set_random_seed(0)
    inputs = keras.utils.pad_sequences(corpus.sentences)
    labels = np.array(corpus.labels)
    split = len(labels) * 4 // 5
    words = keras.Input(inputs.shape[1:], dtype="int32")
    # A recurrent layer does not hand its mask on, so each is given it.
    mask = keras.ops.not_equal(words, 0)
    x = keras.layers.Embedding(corpus.vocabulary_size, 64)(words)
    x = keras.layers.LSTM(128, return_sequences=True)(x, mask=mask)
    lstm = keras.layers.LSTM(128)
    head = keras.layers.Dense(len(PACKAGES), activation="softmax")
    model = keras.Model(words, head(lstm(x, mask=mask)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["acc"])
    start = time.perf_counter()
    model.fit(inputs[:split], labels[:split], epochs=epochs, verbose=0)
    seconds = time.perf_counter() - start
    runtime = getattr(lstm, "last_runtime", None)
    _, accuracy = model.evaluate(inputs[split:], labels[split:], verbose=0)
    return {"seconds": seconds, "accuracy": float(accuracy), "runtime": runtime}
