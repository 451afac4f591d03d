"""Records what a program did, and compares two such records."""

import dataclasses
import gc
import importlib
import pkgutil
import re
import traceback
import warnings

import numpy as np


@dataclasses.dataclass
class Outcome:
    # Arrays are compared up to rounding, and everything else exactly.
    values: dict = dataclasses.field(default_factory=dict)
    layouts: dict = dataclasses.field(default_factory=dict)
    # The in-place operations that worked. This build may allow more of them
    # than stock Keras, but not fewer.
    allowed: set = dataclasses.field(default_factory=set)
    runtimes: set = dataclasses.field(default_factory=set)
    warnings: set = dataclasses.field(default_factory=set)
    # The names of the error's class and of its bases.
    error_types: tuple = ()
    error: str = ""
    traceback: str = ""


def is_patched():
    """A worker's first request, which also imports Keras."""
    # Scanning the framework's objects for garbage would slow every program.
    gc.disable()
    keras = importlib.import_module("keras")
    gc.freeze()
    gc.enable()
    return hasattr(keras.utils, "explain_cudnn")


def observe(program, *arguments):
    """Runs in a worker. The program fills in the outcome that it is given."""
    keras = importlib.import_module("keras")
    function = pkgutil.resolve_name(program)
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    outcome = Outcome()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(outcome, *arguments)
        # Whatever is raised is a result, which the test then judges.
        except Exception as error:
            outcome.error_types = tuple(c.__name__ for c in type(error).__mro__)
            outcome.error = re.sub(r"\x1b\[\d+m|0x[0-9a-f]+", "", str(error))
            outcome.traceback = traceback.format_exc()
    outcome.warnings = {
        str(warning.message)
        for warning in caught
        if warning.category in (UserWarning, RuntimeWarning)
    }
    return outcome


def value_differences(actual, expected, tolerance):
    """`tolerance` is relative to an array's largest value."""
    if actual.error_types:
        return [actual.traceback]
    found = [f"{k}: extra" for k in actual.values.keys() - expected.values]
    for name, wanted in expected.values.items():
        got = actual.values.get(name)
        if not isinstance(wanted, np.ndarray) or got is None:
            if got is not wanted and (got is None or got != wanted):
                found.append(f"{name}: {got}, not {wanted}")
        elif got.shape != wanted.shape:
            found.append(f"{name}: shape {got.shape}, not {wanted.shape}")
        else:
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-2)
            limit = tolerance * scale
            if not np.allclose(got, wanted, 0, limit, equal_nan=True):
                error = np.abs(got - wanted).max() / scale
                found.append(f"{name}: off by {error:.1e}")
    return found


def differences(actual, expected, tolerance):
    found = value_differences(actual, expected, tolerance)
    if actual.error_types:
        return found
    for name, strides in expected.layouts.items():
        if (got := actual.layouts.get(name)) != strides:
            found.append(f"{name}: strides {got}, not {strides}")
    found += sorted(f"refuses: {a}" for a in expected.allowed - actual.allowed)
    found += sorted(f"warns: {w}" for w in actual.warnings - expected.warnings)
    return found
