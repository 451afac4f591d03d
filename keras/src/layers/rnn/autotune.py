"""Picks the fastest implementation of an LSTM or GRU by timing them."""

import collections
import contextlib
import importlib
import inspect
import os
import threading
from collections.abc import Iterator
from typing import Any
from typing import NamedTuple

from keras.src import backend
from keras.src.api_export import keras_export
from keras.src.backend import config
from keras.src.backend.common import global_state
from keras.src.backend.common import in_symbolic_scope
from keras.src.backend.common.rnn_call import RNNCall
from keras.src.backend.common.rnn_tuner import Implementation
from keras.src.backend.common.rnn_tuner import Tuner
from keras.src.layers.rnn import autotune_timing
from keras.src.layers.rnn.autotune_timing import Tuning
from keras.src.layers.rnn.cudnn_rules import Layer
from keras.src.layers.rnn.cudnn_rules import get_kernel

CACHE_SIZE = 256
# What a dimension is timed at when a graph leaves it open.
DEFAULT_BATCH, DEFAULT_STEPS = 32, 64
_KERAS_FUNCTIONS = ("keras.src.activations.", "keras.src.ops.")
_NOT_TUNED = {"empty_input", "tracing", "transform", "unroll", "xla"}


def _parse_flag(value: str) -> bool:
    flags = {"1": True, "true": True, "0": False, "false": False, "": False}
    if value.strip().lower() not in flags:
        raise ValueError(
            "KERAS_RNN_AUTOTUNE must be one of 1, true, 0 and false. "
            f"Received: KERAS_RNN_AUTOTUNE={value!r}"
        )
    return flags[value.strip().lower()]


_enabled = _parse_flag(os.environ.get("KERAS_RNN_AUTOTUNE", ""))
_cache: collections.OrderedDict[Any, Tuning] = collections.OrderedDict()
# Held while timing, too: two tunings at once would disturb each other.
_lock = threading.Lock()


@keras_export("keras.config.enable_rnn_autotune")
def enable_rnn_autotune() -> None:
    """Makes each `LSTM` and `GRU` use the implementation that times fastest.

    The first call or trace for a shape times every applicable implementation
    on synthetic data, for up to 10 seconds. Equal layers share the result, and
    so do batch sizes and lengths up to the same power of two. Weights, state,
    random streams and saved files are not affected. There is no tuning during
    export or in deterministic mode, and `use_cudnn=True` and `False` still
    bind. `keras.utils.explain_cudnn()` shows the timings.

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
    """Makes this thread use one candidate, for tests and benchmarks."""
    previous = _forced_name()
    global_state.set_global_attribute("rnn_autotune_forced", name)
    try:
        yield
    finally:
        global_state.set_global_attribute("rnn_autotune_forced", previous)


def _forced_name() -> str | None:
    return global_state.get_global_attribute("rnn_autotune_forced")


def is_active() -> bool:
    return _enabled or _forced_name() is not None


def get_tuner() -> Tuner | None:
    if config.backend() not in ("jax", "tensorflow", "torch"):
        return None
    name = f"keras.src.backend.{config.backend()}.rnn_tuner"
    return importlib.import_module(name).tuner


class Choice(NamedTuple):
    run: Implementation
    is_kernel: bool


def choose(
    layer: Layer,
    call: RNNCall,
    codes: set[str],
    has_kernel: bool,
    training: bool,
) -> Choice | None:
    """Returns the winner for `call`, or `None` to run it as without tuning."""
    if codes & _NOT_TUNED or not _is_tunable(call):
        return None
    tuner = get_tuner()
    if tuner is None or not tuner.may_tune(call):
        return None
    kernels = tuner.kernels(call.mask is not None) if has_kernel else {}
    loops = {} if layer.use_cudnn is True else tuner.loops()
    candidates = {**kernels, **loops}
    name = _forced_name()
    if name is None and len(candidates) > 1:
        tuning = _tune(tuner, candidates, call, bool(training))
        layer._runtime_record.tuning, name = tuning, tuning.winner
    if name is None:
        return None
    if name not in candidates:
        raise ValueError(f"{name!r} is not among {list(candidates)}.")
    return Choice(candidates[name], name in kernels)


def _is_tunable(call: RNNCall) -> bool:
    if in_symbolic_scope() or get_kernel().is_exporting(call.inputs):
        return False
    # A user's activation may have weights or side effects.
    return not (call.input_dropout or call.recurrent_dropout) and all(
        inspect.isfunction(f) and f.__module__.startswith(_KERAS_FUNCTIONS)
        for f in (call.activation, call.recurrent_activation)
    )


def _tune(
    tuner: Tuner,
    candidates: dict[str, Implementation],
    call: RNNCall,
    training: bool,
) -> Tuning:
    batch = call.inputs.shape[0] or DEFAULT_BATCH
    steps = call.inputs.shape[1] or DEFAULT_STEPS
    features, units = call.kernel.shape[0], call.recurrent_kernel.shape[0]
    settings, masked = call.settings(), call.mask is not None
    device = tuner.device(call.inputs)
    buckets = ((batch - 1).bit_length(), (steps - 1).bit_length())
    shape_key = (features, units, buckets, masked, training)
    key = (settings, shape_key, config.backend(), device, *candidates)

    def measure() -> Tuning:
        with backend.device(device):
            shape = (batch, steps, features)
            data = autotune_timing.synthetic_call(
                settings, shape, units, masked
            )
            return autotune_timing.measure(tuner, candidates, data, training)

    with _lock:
        if key not in _cache:
            _cache[key] = tuner.isolated(measure)
            if len(_cache) > CACHE_SIZE:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]
