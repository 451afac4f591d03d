"""A backend from outside Keras, which has no table."""

from integration_tests import checkouts

SCRIPT = """
import warnings

import numpy as np

import keras
from keras.src import backend
from keras.src.testing.gpu_test_case import twin_on_loop

warnings.filterwarnings("error", "(?s).*cuDNN")
assert not hasattr(backend.rnn, "is_cudnn_available")
x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
mask = np.array([[1, 1, 0], [0, 1, 1]], bool)
to_numpy = keras.ops.convert_to_numpy

for cell in (keras.layers.LSTM, keras.layers.GRU):
    for layer, call, runtime in (
        (cell(2), {}, "fused"),
        (cell(2, go_backwards=True, return_sequences=True), {}, "fused"),
        (keras.layers.Bidirectional(cell(2)), {}, "fused"),
        (cell(2, "relu"), {}, "loop"),
        (cell(2, use_bias=False), {}, "loop"),
        (cell(2), {"mask": mask}, "loop"),
    ):
        expected = to_numpy(twin_on_loop(layer, x.shape)(x, **call))
        actual = to_numpy(layer(x, **call))
        np.testing.assert_allclose(actual, expected, atol=1e-2)
        assert layer.last_runtime == runtime, layer.get_config()

model = keras.Sequential(
    [keras.Input((3, 4)), keras.layers.LSTM(2, "relu", use_cudnn=True)]
)
try:
    model.predict(x, verbose=0)
except NotImplementedError as error:
    print([blocker.code for blocker in error.blockers])
print(keras.utils.explain_cudnn(model))
"""


def test_openvino_keeps_its_fast_path_and_gets_reasons(tmp_path):
    output = checkouts.python(
        *("-c", SCRIPT),
        cwd=tmp_path,
        env={"KERAS_BACKEND": "openvino", "OPENVINO_TELEMETRY_OPTOUT": 1},
    )
    assert "['activation', 'no_kernel']" in output
    assert "The openvino backend has no cuDNN kernel" in output
