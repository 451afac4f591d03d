"""What follows when a fault, or a new rule, is planted in the wheel."""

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


NEW_RULE = (
    'RULES = (Rule("go_backwards", False, "only runs forwards", NOTHING),'
)
USES_OF_THE_RULE = """
import pathlib

import numpy as np

import keras
from keras_cudnn.__main__ import main

layer = keras.layers.LSTM(2, go_backwards=True, use_cudnn=True)
model = keras.Sequential([keras.Input((3, 4)), layer])
model.save("model.keras")
try:
    layer(np.ones((1, 3, 4)))
except NotImplementedError as error:
    print(error)
for judged in (model, "model.keras"):
    print(keras.utils.explain_cudnn(judged, "torch").layers[0].blockers)
layer.use_cudnn = "auto"
assert not keras.utils.convert_to_cudnn(model).model.layers[0].go_backwards
script = pathlib.Path("script.py")
script.write_text("import keras; keras.layers.GRU(2, go_backwards=True)")
assert main([str(script)]) == 1
"""


def test_a_new_rule_is_one_row(site, request):
    path = site / "keras/src/backend/common/cudnn_rules.py"
    source = path.read_text()
    request.addfinalizer(lambda: path.write_text(source))
    path.write_text(source.replace("RULES = (", NEW_RULE, 1))
    output = checkouts.python(
        "-c", USES_OF_THE_RULE, cwd=site, env={"KERAS_BACKEND": "numpy"}
    )
    assert output.count("go_backwards=True: cuDNN only runs forwards") == 4
