"""The property test fails when a fix is taken out of the wheel."""

import shutil
import zipfile

import pytest

from integration_tests import checkouts
from tools.wheel import build_wheel

PROPERTY_TEST = "keras/src/layers/rnn/same_answer_property_test.py"
# The backend, how the test fails, and each edit as (file, old text, new text).
MUTATIONS = {
    "backward sequences reversed": (
        "jax",
        "AssertionError",
        [
            (
                "backend/jax/rnn.py",
                "        outputs = y\n",
                "        outputs = y[:, ::-1] if go_backwards else y\n",
            )
        ],
    ),
    "zeros on the padding": (
        "tensorflow",
        "AssertionError",
        [
            (
                "backend/common/masking_kernel.py",
                "(first, outputs, seen)",
                "(first, outputs, seen * valid)",
            )
        ],
    ),
    "one dropout mask for all gates": (
        "torch",
        "dropout=0.4, recurrent_dropout=0.0, implementation=1",
        [
            ("backend/common/cudnn.py", "implementation == 1", "False"),
            (
                "layers/rnn/dispatch.py",
                "if cell.implementation == 1:",
                "if cell.recurrent_dropout:",
            ),
        ],
    ),
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(checkouts.PROJECT, tmp_path_factory.mktemp("wheel"))


@pytest.mark.parametrize("name", MUTATIONS)
def test_is_caught(wheel, tmp_path, name):
    backend, failure, edits = MUTATIONS[name]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    for path, old, new in edits:
        file = tmp_path / "keras" / "src" / path
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))
    shutil.copy(checkouts.ROOT / PROPERTY_TEST, tmp_path / "property_test.py")
    output = checkouts.python(
        *("-m", "pytest", "-q", "--tb=short", "-k", "simulated"),
        cwd=tmp_path,
        env={"KERAS_BACKEND": backend},
        succeeds=False,
    )
    assert "Case(seed=" in output
    assert failure in " ".join(output.replace("\nE ", " ").split())
