"""Memory stays within 1.25 times stock Keras's, plus 16 MiB."""

import pytest

from benchmarks.cases import Case
from benchmarks.cases import Shape
from benchmarks.worker.memory import HAS_RESIDENT_PEAK
from benchmarks.workers import as_service
from integration_tests.oracle.workers import worker

pytestmark = pytest.mark.skipif(
    not HAS_RESIDENT_PEAK, reason="Needs Linux and glibc."
)
LONG = Shape("long", 128, 400, 16, 64)


def peak_mib(keras, backend, *contender):
    service = as_service(worker(keras, backend))
    service("prepare", "it", *contender)
    peak = service("resident_peak", "it")
    service("clear")
    return peak / 2**20


def assert_within_allowance(backend, *contender):
    allowed = 1.25 * peak_mib("stock", backend, *contender) + 16
    assert peak_mib("build", backend, *contender) <= allowed


@pytest.mark.parametrize(
    "backend, cell, mask",
    [
        ("torch", "GRU-reset_before", "unmasked"),
        ("torch", "LSTM", "masked"),
        ("torch", "RNN-GRUCell", "right"),
        ("torch", "LSTM-relu", "masked"),
        ("jax", "LSTM", "right"),
        ("tensorflow", "LSTM", "right"),
    ],
)
def test_the_last_output_does_not_need_the_whole_sequence(backend, cell, mask):
    case = Case(cell, LONG, "inference", mask, returns="last")
    assert_within_allowance(backend, "layer", case)


def test_memory_stays_level_as_shapes_change():
    case = Case("LSTM", LONG._replace(batch=64, steps=39), "training")
    assert_within_allowance("torch", "changing", case, 300)


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("steps, features", [(100, 2000), (25, 20000)])
def test_wide_inputs_are_not_copied(mode, steps, features):
    shape = Shape("wide", 32, steps, features, 16)
    case = Case("LSTM", shape, mode, "masked", returns="last")
    assert_within_allowance("torch", "layer", case)
