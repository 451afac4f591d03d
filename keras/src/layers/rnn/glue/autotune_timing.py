"""Times implementations of one call on synthetic data, and checks them."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keras.src import backend
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import GATES
from keras.src.backend.common.recurrent.spec import Tensor
from keras.src.backend.common.recurrent.tuner import Run
from keras.src.backend.common.recurrent.tuner import Tuner

# One tuning prepares no further candidate after this many seconds.
TIME_LIMIT = 10.0
MIN_ROUNDS, MAX_ROUNDS, ENOUGH_SECONDS = 7, 40, 1.0
# A candidate that is this many times slower than the best is timed no more.
HOPELESS_RATIO = 2.0
# A result may differ from the loop's by this share of its largest value. That
# is enough for TF32's rounding, but not for a wrong formula.
TOLERANCES = {"bfloat16": 0.2, "float16": 0.05}
DEFAULT_TOLERANCE = 0.01


@dataclasses.dataclass
class Tuning:
    """`winner` is `None` if nothing could be compared."""

    winner: str | None = None
    timings_ms: dict[str, float] = dataclasses.field(default_factory=dict)
    dropped: dict[str, str] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0


def synthetic_call(
    settings: RNNCall,
    shape: tuple[int, int, int],
    units: int,
    masked: bool,
    drops: tuple[bool, bool] = (False, False),
) -> RNNCall:
    """A call with made-up data, which leaves the user's random streams alone.

    `drops` says whether each gate has a dropout mask for the input, and for the
    state.
    """
    rng, (batch, steps, features) = np.random.default_rng(0), shape
    is_lstm = settings.spec.cell_type == "lstm"
    width = units * GATES[settings.spec.cell_type]

    def normal(scale: float, *size: int) -> Tensor:
        values = scale * rng.standard_normal(size, "float32")
        return backend.ops.convert_to_tensor(values, settings.spec.dtype)

    has_two = settings.spec.cell_type == "gru" and settings.spec.reset_after
    operands = [
        normal(1, *shape),
        normal(0.5 / features**0.5, features, width),
        normal(0.5 / units**0.5, units, width),
        normal(0.1, *[2] * has_two, width),
        *(normal(0.1, batch, units) for _ in range(1 + is_lstm)),
    ]
    # A trace does not show how much padding there will be. Like a batch of
    # sentences, this one has a few long rows, and a quarter of it is valid.
    lengths = np.ceil(steps * np.linspace(1, 0, batch)[:, None] ** 3).clip(1)
    mask = backend.ops.convert_to_tensor(np.arange(steps) < lengths)
    input_dropout, recurrent_dropout = (
        [normal(0.5, batch, size)] * GATES[settings.spec.cell_type]
        if on
        else None
        for size, on in zip((features, units), drops)
    )
    return settings.with_operands(mask if masked else None, operands)._replace(
        input_dropout=input_dropout, recurrent_dropout=recurrent_dropout
    )


def measure(
    tuner: Tuner,
    candidates: dict[str, Run],
    loop: Run,
    call: RNNCall,
    training: bool,
) -> Tuning:
    """`candidates` starts with the implementation that runs without tuning."""
    start, tuning = time.perf_counter(), Tuning()
    deadline = start + TIME_LIMIT
    usual, reference = next(iter(candidates)), tuner.reference
    everything = {usual: candidates[usual], reference: loop}
    runs, results = {}, {}
    for name, implementation in {**everything, **candidates}.items():
        if time.perf_counter() > deadline:
            tuning.dropped[name] = "The time limit passed before its turn."
            continue
        try:
            runs[name] = tuner.prepare(implementation, call, training)
            results[name] = [_to_numpy(tensor) for tensor in runs[name]()]
        except tuner.errors as error:
            tuning.dropped[name] = f"{type(error).__name__}: {error}"

    if reference in results:
        tolerance = TOLERANCES.get(call.spec.dtype, DEFAULT_TOLERANCE)
        for name, result in results.items():
            if not _agree(result, results[reference], tolerance):
                tuning.dropped[name] = "Its results differ from the loop's."
        valid = [name for name in candidates if name not in tuning.dropped]
        if len(valid) > 1:
            # A slow compilation would be wasted if no time were left to race.
            deadline = max(deadline, time.perf_counter() + ENOUGH_SECONDS)
        seconds = _race({name: runs[name] for name in valid}, deadline)
        tuning.timings_ms = {name: 1e3 * s for name, s in seconds.items()}
        tuning.winner = min(seconds, key=seconds.__getitem__, default=None)
    tuning.seconds = time.perf_counter() - start
    return tuning


def _to_numpy(tensor: Tensor) -> Any:
    return np.asarray(backend.ops.convert_to_numpy(tensor)).astype("float32")


def _agree(actual: list[Any], expected: list[Any], tolerance: float) -> bool:
    return all(
        a.shape == e.shape
        and np.abs(a - e).max() <= tolerance * np.abs(e).max()
        for a, e in zip(actual, expected, strict=True)
    )


def _race(
    runs: dict[str, Callable[[], Any]], deadline: float
) -> dict[str, float]:
    """Each one's median time. They take turns, so noise hits them alike."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    enough = time.perf_counter() + ENOUGH_SECONDS
    for rounds in range(1, MAX_ROUNDS + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            if start < deadline:
                run()
                samples[name].append(time.perf_counter() - start)
        now = time.perf_counter()
        if now > deadline or (rounds >= MIN_ROUNDS and now > enough):
            break
        if rounds >= 2:
            best = {name: min(samples[name]) for name in runs}
            limit = HOPELESS_RATIO * min(best.values(), default=0)
            runs = {name: runs[name] for name in runs if best[name] <= limit}
            if len(runs) < 2:
                break
    return {name: statistics.median(s) for name, s in samples.items() if s}
