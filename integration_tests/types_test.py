"""mypy catches mistakes planted in the files that the series adds."""

import re

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from tools import series
from tools import typecheck

DESCRIBE = "layers/rnn/glue/describe.py"
DISPATCH = "layers/rnn/glue/dispatch.py"
LIMITS = "backend/common/recurrent/limits.py"
# Each is a file, some text in it, the mistake that replaces its first use, and
# the code of the error that mypy must give.
MISTAKES = {
    "blocker kind": (
        "backend/common/cudnn.py",
        'Blocker("input"',
        'Blocker("inputs"',
        "arg-type",
    ),
    "comparison with no such kind": (
        "layers/rnn/glue/fallback.py",
        '.kind == "config"',
        '.kind == "machine"',
        "comparison-overlap",
    ),
    "layer attribute": (
        DESCRIBE,
        "layer.go_backwards",
        "layer.go_backward",
        "attr-defined",
    ),
    "cell attribute": (
        DESCRIBE,
        "cell.recurrent_kernel",
        "cell.recurrent_kernal",
        "attr-defined",
    ),
    "field of Spec": (LIMITS, "spec.cell_type", "spec.cell", "attr-defined"),
    "runtime": (DISPATCH, ".ran(chosen.runtime)", '.ran("gpu")', "arg-type"),
    "implementation that may be None": (
        "backend/common/recurrent/select.py",
        "description if chosen else",
        "description if Spec.label else",
        "union-attr",
    ),
    "Keras function": (
        DESCRIBE,
        " ops.expand_dims(",
        " ops.expand_dim(",
        "attr-defined",
    ),
    "backend function": (
        DESCRIBE,
        "backend.ops.convert_to_tensor(",
        "backend.ops.convert_to_tensors(",
        "attr-defined",
    ),
    "Keras argument": (
        DESCRIBE,
        "canonicalize_dtype(cell.",
        "canonicalize_dtype(name=cell.",
        "call-arg",
    ),
    "Keras module": (
        DESCRIBE,
        "from keras.src import tree",
        "from keras.src.trees import tree",
        "import-not-found",
    ),
    "missing annotation": (
        LIMITS,
        "def of_torch(spec: Spec)",
        "def of_torch(spec)",
        "no-untyped-def",
    ),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Plants every mistake. Returns their places, and mypy's errors."""
    copy, places = tmp_path_factory.mktemp("types"), {}
    with series.assembled(PROJECT, PROJECT.patches) as tree:
        ours = typecheck.lay_out(PROJECT, tree, copy)
    for name, (file, right, wrong, _) in MISTAKES.items():
        path = copy / "keras/src" / file
        before, found, after = path.read_text().partition(right)
        assert found, f"{file} has no {right}"
        path.write_text(before + wrong + after)
        places[name] = (f"keras/src/{file}", str(before.count("\n") + 1))
    output = checkouts.python("-m", "mypy", *ours, cwd=copy, succeeds=False)
    return places, re.findall(r"(?m)^(\S+):(\d+): error: .*\[(\S+)\]$", output)


@pytest.mark.parametrize("name", MISTAKES)
def test_is_caught(planted, name):
    places, errors = planted
    assert (*places[name], MISTAKES[name][-1]) in errors
