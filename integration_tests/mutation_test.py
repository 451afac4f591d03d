"""The property test fails when a fault is planted in the wheel."""

import shutil

import pytest

from integration_tests import checkouts
from integration_tests import warm_torch

PROPERTY_TEST = "keras/src/layers/rnn/glue/same_answer_property_test.py"
MASKING = "backend/common/recurrent/masking.py"
# Each fault is a file, the right text in it, and the text that replaces that.
FAULTS = {
    "mask not reversed": (
        MASKING,
        "backend.ops.numpy.flip(call.mask, 1)",
        "call.mask",
    ),
    "zeros on the padding": (
        MASKING,
        "seen * valid if settings.zero_output_for_mask else seen",
        "seen * valid",
    ),
    "dropout left out": (
        "layers/rnn/glue/describing.py",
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
    # All backends share this code, and torch is the quickest.
    output = warm_torch.python(
        *("-m", "pytest", "-q", "--tb=short", "-k", "simulated"),
        "--disable-warnings",
        cwd=tmp_path,
        succeeds=False,
    )
    assert "Not equal to tolerance" in output
    assert "Case(seed=" in output
