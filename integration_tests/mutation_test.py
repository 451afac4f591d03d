"""The property test fails when a fault is planted in the wheel."""

import shutil

import pytest

from integration_tests import checkouts
from integration_tests import warm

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
        "seen * valid if spec.zero_output_for_mask else seen",
        "seen * valid",
    ),
    "dropout left out": (
        "layers/rnn/glue/describe.py",
        "inputs = inputs * ops.expand_dims(",
        "ops.expand_dims(",
    ),
}


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """One copy for all the faults, so that Python compiles Keras only once."""
    site = tmp_path_factory.mktemp("site")
    shutil.unpack_archive(wheel, site, "zip")
    shutil.copy(checkouts.ROOT / PROPERTY_TEST, site / "property_test.py")
    return site


@pytest.mark.parametrize("name", FAULTS)
def test_is_caught(site, request, name):
    file, right, wrong = FAULTS[name]
    path = site / "keras/src" / file
    source = path.read_text()
    assert source.count(right) == 1
    request.addfinalizer(lambda: path.write_text(source))
    path.write_text(source.replace(right, wrong))
    # All backends share this code, and torch is the quickest.
    output = warm.python(
        *("-m", "pytest", "-q", "--tb=short", "-k", "simulated"),
        "--disable-warnings",
        backend="torch",
        cwd=site,
        succeeds=False,
    )
    assert "Not equal to tolerance" in output
    assert "Case(seed=" in output
