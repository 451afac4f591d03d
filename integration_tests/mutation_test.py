"""The property test fails when a fault is planted in the wheel."""

import shutil

import pytest

from integration_tests import checkouts

PROPERTY_TEST = "keras/src/layers/rnn/same_answer_property_test.py"
MASKING = "backend/common/recurrent/masking.py"
# The file, its text and the fault.
FAULTS = {
    "mask not reversed": (
        MASKING,
        "backend.ops.numpy.flip(mask, 1)",
        "mask",
    ),
    "zeros on the padding": (
        MASKING,
        "(first, outputs, seen)",
        "(first, outputs, seen * valid)",
    ),
    "dropout left out": (
        "layers/rnn/describing.py",
        "inputs = inputs * ops.expand_dims(",
        "ops.expand_dims(",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_is_caught(wheel, tmp_path, name):
    file, right, wrong = FAULTS[name]
    shutil.unpack_archive(wheel, tmp_path, "zip")
    path = tmp_path / "keras/src" / file
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))
    shutil.copy(checkouts.ROOT / PROPERTY_TEST, tmp_path / "property_test.py")
    output = checkouts.python(
        *("-m", "pytest", "-q", "--tb=short", "-k", "simulated"),
        "--disable-warnings",
        cwd=tmp_path,
        # All backends share this code, and torch is the quickest.
        env={"KERAS_BACKEND": "torch"},
        succeeds=False,
    )
    assert "Not equal to tolerance" in output
    assert "Case(seed=" in output
