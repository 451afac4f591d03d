"""Runs a program on a loop that only autotuning would choose."""

import pkgutil
from unittest import mock

from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.layers.rnn.glue import autotune


def run_on(outcome, name, program, *arguments):
    """Fails unless the implementation called `name` really runs."""
    (loop,) = [x for x in get_table().implementations if x.name == name]
    with (
        autotune.forced(name),
        mock.patch.object(loop, "run", wraps=loop.run) as run,
    ):
        pkgutil.resolve_name(f"{__package__}.{program}")(outcome, *arguments)
    assert run.called, f"{name} did not run."
