"""Picks the fastest implementation of an LSTM or GRU by timing them."""

import collections
import contextlib
import inspect
import os
import threading
from collections.abc import Iterator
from typing import Any

from keras.src import backend
from keras.src.api_export import keras_export
from keras.src.backend import config
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import Table
from keras.src.backend.common.recurrent.select import may_run
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.tuner import Run
from keras.src.backend.common.recurrent.tuner import Tuner
from keras.src.layers.rnn.glue import autotune_timing
from keras.src.layers.rnn.glue.autotune_timing import Tuning

CACHE_SIZE = 256
# A size that a graph leaves open is timed at these values.
DEFAULT_BATCH, DEFAULT_STEPS = 32, 64
_KERAS_FUNCTIONS = ("keras.src.activations.", "keras.src.ops.")


def _parse_flag(value: str) -> bool:
    flags = {"1": True, "true": True, "0": False, "false": False, "": False}
    if value.strip().lower() not in flags:
        raise ValueError(
            "KERAS_RNN_AUTOTUNE must be one of 1, true, 0 and false. "
            f"Received: KERAS_RNN_AUTOTUNE={value!r}"
        )
    return flags[value.strip().lower()]


_enabled = _parse_flag(os.environ.get("KERAS_RNN_AUTOTUNE", ""))
_forced: str | None = None
_cache: collections.OrderedDict[Any, Tuning] = collections.OrderedDict()
# This is also held while timing, since two timings would disturb each other.
_lock = threading.Lock()


@keras_export("keras.config.enable_rnn_autotune")
def enable_rnn_autotune() -> None:
    """Makes each recurrent layer use the implementation that times fastest.

    The first call or trace for a shape times every applicable implementation
    on synthetic data, and starts no new run after 10 seconds. Equal layers
    share the result, and so do batch sizes and lengths up to the same power of
    two. A masked call is timed as if three quarters of its batch were padding.

    On JAX and TensorFlow, this is also what lets a compiled model skip padding
    on a CPU, or use XLA for its loop. Tools that read or rewrite a graph, such
    as ONNX converters, do not know those loops: turn autotuning off for them.
    `model.export()` needs no such care.

    Weights, state, random streams and saved files are not affected. Nothing is
    tuned in deterministic mode, and `use_cudnn=True` and `False` keep their
    meaning. `keras.utils.explain_cudnn()` shows the timings.

    The setting holds for all threads, and is off unless the environment
    variable `KERAS_RNN_AUTOTUNE` is `1`. It does not change a function that is
    already traced.
    """
    global _enabled
    _enabled = True


@keras_export("keras.config.disable_rnn_autotune")
def disable_rnn_autotune() -> None:
    """Undoes `keras.config.enable_rnn_autotune()`."""
    global _enabled
    _enabled = False


@keras_export("keras.config.is_rnn_autotune_enabled")
def is_rnn_autotune_enabled() -> bool:
    """Whether `keras.config.enable_rnn_autotune()` is in effect."""
    return _enabled


def clear_cache() -> None:
    with _lock:
        _cache.clear()


@contextlib.contextmanager
def forced(name: str) -> Iterator[None]:
    """Makes every layer use one candidate, for tests."""
    global _forced
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


def applies_to(spec: Spec) -> bool:
    """Whether timing, and not the table's order, chooses for this call."""
    return (_enabled or _forced is not None) and _is_tunable(spec)


def choose(
    usual: Implementation | None, call: RNNCall
) -> Implementation | None:
    """Returns the fastest that takes the call. `usual` is the table's pick."""
    spec, table, name = call.spec, get_table(), _forced
    if not (table.tuner and table.tuner.may_tune(call)):
        return usual
    candidates = {usual.name: usual} if usual else {}
    for each in table.implementations:
        # The table's own estimates may be wrong for this machine. Those that
        # need autotuning take seconds to compile, so their estimates count.
        may_win = not each.needs_autotuning or each.is_worthwhile(spec)
        if may_run(each, spec) and (name or may_win):
            candidates[each.name] = each
    if name is None:
        loop = _reference(table, table.tuner, spec)
        if loop is None or len(candidates) < 2:
            return usual
        runs = {key: _comparable(each) for key, each in candidates.items()}
        tuning = _tune(table.tuner, runs, _comparable(loop), call)
        for record in spec.records:
            record.tuning = tuning
        if (name := tuning.winner) is None:
            return usual
    if name not in candidates:
        raise ValueError(f"{name!r} is not among {list(candidates)}.")
    return candidates[name]


def _reference(table: Table, tuner: Tuner, spec: Spec) -> Implementation | None:
    for each in table.implementations:
        if each.name == tuner.reference and each.accepts(spec):
            return each
    return None


def _comparable(implementation: Implementation) -> Run:
    """Drops the states that nobody reads, as some implementations omit them."""

    def run(call: RNNCall) -> Any:
        result: Any = implementation.run(call)
        last, outputs, states = result
        return last, outputs, states if call.spec.reads_states else []

    return run


def _is_tunable(spec: Spec) -> bool:
    if spec.tracing or spec.transformed or spec.xla or spec.export:
        return False
    if spec.is_empty or spec.unroll or spec.needs_cell:
        return False
    # A user's activation may have weights or side effects.
    return not in_symbolic_scope() and all(
        inspect.isfunction(f) and f.__module__.startswith(_KERAS_FUNCTIONS)
        for f in (spec.activation, spec.recurrent_activation or spec.activation)
    )


def _tune(
    tuner: Tuner,
    candidates: dict[str, Run],
    loop: Run,
    call: RNNCall,
) -> Tuning:
    training = call.spec.training
    batch = call.inputs.shape[0] or DEFAULT_BATCH
    steps = call.inputs.shape[1] or DEFAULT_STEPS
    features, units = call.kernel.shape[0], call.recurrent_kernel.shape[0]
    settings, masked = call.settings(), call.mask is not None
    device = tuner.device(call)
    buckets = ((batch - 1).bit_length(), (steps - 1).bit_length())
    drops = (bool(call.input_dropout), bool(call.recurrent_dropout))
    shape_key = (features, units, buckets, masked, drops, training)
    key = (settings, shape_key, config.backend(), device, *sorted(candidates))

    def measure() -> Tuning:
        with backend.device(device):
            shape = (batch, steps, features)
            data = autotune_timing.synthetic_call(
                settings, shape, units, masked, drops
            )
            return autotune_timing.measure(
                tuner, candidates, loop, data, training
            )

    with _lock:
        if key not in _cache:
            _cache[key] = tuner.isolated(measure)
            if len(_cache) > CACHE_SIZE:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]
