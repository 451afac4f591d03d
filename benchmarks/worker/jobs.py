"""Whole jobs, from building a model to its predictions, as users write them.

Each job yields its predictions, once for every model that it builds.
"""

import itertools
import tempfile
import time
from collections.abc import Callable
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import keras
from benchmarks.cases import make_mask
from benchmarks.worker import memory
from keras import layers

# Turns a job's real size into the size for this run.
Size = Callable[[int], int]
_WORDS, _TAGS = 2000, 12


def run_job(name: str, quick: bool) -> dict[str, Any]:
    """Returns the time, the predictions and, in bytes, the memory."""
    keras.utils.set_random_seed(0)
    job = _JOBS[name](lambda size: min(size, 3) if quick else size)
    outcome: dict[str, Any] = {"predictions": [], "levels": []}

    def run() -> None:
        start = time.perf_counter()
        for predictions in job:
            outcome["predictions"].append(predictions)
            if memory.HAS_RESIDENT_PEAK:
                outcome["levels"].append(memory.resident_now())
        outcome["seconds"] = time.perf_counter() - start

    if memory.HAS_RESIDENT_PEAK:
        outcome["peak"] = memory.resident_peak(run)
    else:
        run()
    return outcome


def make_forecaster(steps: int) -> Any:
    return keras.Sequential(
        [
            keras.Input((steps, 1)),
            layers.LSTM(64, return_sequences=True),
            layers.GRU(32),
            layers.Dense(1),
        ]
    )


def make_windows(
    count: int, steps: int, features: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Returns windows of a noisy wave, and the value that follows each."""
    noise = np.random.default_rng(0).normal(0, 0.1, (count + steps, features))
    wave = np.sin(np.arange(count + steps) / 8)[:, None]
    series = (wave + noise).astype("float32")
    windows = np.stack([series[i : i + steps] for i in range(count)])
    return windows, series[steps:, :1]


def _forecaster(size: Size) -> Iterator[np.ndarray]:
    windows, targets = make_windows(size(1000), size(52))
    model = make_forecaster(size(52))
    model.compile("adam", "mse")
    model.fit(
        windows,
        targets,
        epochs=3,
        validation_split=0.2,
        shuffle=False,
        verbose=0,
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "forecaster.keras")
        model.save(path)
        loaded = keras.saving.load_model(path)
    yield loaded.predict(windows, verbose=0)


def _tagger(size: Size) -> Iterator[np.ndarray]:
    shape = (size(512), size(60))
    words = np.random.default_rng(0).integers(1, _WORDS, shape)
    words = words * make_mask("right", *shape)
    model = keras.Sequential(
        [
            keras.Input(words.shape[1:], dtype="int32"),
            layers.Embedding(_WORDS, 64, mask_zero=True),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.Dense(_TAGS, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(words, words % _TAGS, epochs=2, shuffle=False, verbose=0)
    yield model.predict(words, verbose=0)


def _time_distributed(size: Size) -> Iterator[np.ndarray]:
    """Classifies documents of 12 sentences, each of 40 words."""
    shape = (size(128), size(12), size(40))
    words = np.random.default_rng(0).integers(1, _WORDS, shape)
    model = keras.Sequential(
        [
            keras.Input(shape[1:], dtype="int32"),
            layers.Embedding(_WORDS, 16),
            layers.TimeDistributed(layers.LSTM(16)),
            layers.GlobalAveragePooling1D(),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    labels = words[:, 0, -1] % 2
    model.fit(words, labels, batch_size=16, shuffle=False, verbose=0)
    yield model.predict(words, batch_size=16, verbose=0)


def _streaming(size: Size) -> Iterator[np.ndarray]:
    """Feeds a stateful model one step at a time."""
    steps, _ = make_windows(size(1500), 1, 8)
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(1, 1, 8)),
            layers.LSTM(64, stateful=True),
            layers.Dense(1),
        ]
    )
    yield np.concatenate([model.predict_on_batch(x[None]) for x in steps])


def _trials(size: Size) -> Iterator[np.ndarray]:
    """Tries five learning rates at two widths, as a tuner's grid does."""
    windows, targets = make_windows(size(64), size(48), 3)
    grid = itertools.product([0.0003, 0.001, 0.003, 0.01, 0.03], [16, 32])
    for rate, units in itertools.islice(grid, size(10)):
        model = keras.Sequential(
            [
                keras.Input(windows.shape[1:]),
                layers.LSTM(units, return_sequences=True),
                layers.LSTM(units),
                layers.Dense(1),
            ]
        )
        model.compile(keras.optimizers.Adam(rate), "mse")
        model.fit(windows, targets, shuffle=False, verbose=0)
        predictions = model.predict(windows, verbose=0)
        del model
        keras.backend.clear_session()
        yield predictions


_JOBS = {
    "forecaster": _forecaster,
    "tagger": _tagger,
    "TimeDistributed": _time_distributed,
    "streaming": _streaming,
    "trials": _trials,
}
