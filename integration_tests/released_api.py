"""What the releases' user docs have promised.

released_api_test.py runs this file with pytest, once for each backend.
"""

import json
import pkgutil

import numpy as np
import pytest

import keras
from keras.src import backend
from keras.src.testing.gpu_test_case import simulated_gpu

X = np.ones((1, 2, 3), "float32")
NAMES = """
    config.cudnn_fallback config.cudnn_fallback_scope config.set_cudnn_fallback
    config.enable_rnn_autotune config.disable_rnn_autotune
    config.is_rnn_autotune_enabled utils.explain_cudnn
    config.enable_rnn_mask_propagation config.disable_rnn_mask_propagation
    config.is_rnn_mask_propagation_enabled
    utils.convert_to_cudnn utils.CudnnUnavailableError
""".split()
REPORT_KEYS = """
    name backend machine_blockers layers cell_layers other_layers not_examined
    assumes_gpu lost_masks masks_not_followed
""".split()
LAYER_KEYS = """
    path layer_type use_cudnn uses_cudnn would_use_with_gpu blockers
    input_conditions note last_runtime tuning training inference costs
    equivalent
""".split()
has_kernels = pytest.mark.skipif(
    keras.backend.backend() == "numpy", reason="NumPy has only the loop."
)


@pytest.mark.parametrize("package", ["keras", "keras._tf_keras.keras"])
@pytest.mark.parametrize("name", NAMES)
def test_public_name(package, name):
    assert callable(pkgutil.resolve_name(f"{package}.{name}"))


def test_the_two_functions():
    assert isinstance(backend.rnn.is_cudnn_available(), bool)
    is_compatible = backend.rnn.is_config_cudnn_compatible
    arguments = (keras.activations.tanh, keras.activations.sigmoid, False, True)
    options = {"recurrent_dropout": 0, "dropout": 0.5, "implementation": 2}
    for cell_type, dtype in (("lstm", "float32"), ("gru", "float16")):
        options.update(cell_type=cell_type, dtype=dtype)
        assert is_compatible(*arguments, **options) is True
    assert (
        is_compatible(*arguments, cell_type="gru", reset_after=False) is False
    )


def test_error():
    with pytest.raises(keras.utils.CudnnUnavailableError) as caught:
        keras.layers.GRU(2, unroll=True, use_cudnn="require_compatible")
    assert isinstance(caught.value, NotImplementedError)
    assert isinstance(caught.value, ValueError)
    ((kind, code, _, fix),) = caught.value.blockers
    assert (kind, code, fix) == ("config", "unroll", "Use unroll=False.")


def test_report_keys():
    cells = keras.layers.RNN(keras.layers.GRUCell(2))
    model = keras.Sequential([keras.layers.LSTM(2, "relu"), cells])
    report = keras.utils.explain_cudnn(model)
    data = json.loads(json.dumps(report.to_dict()))
    assert set(REPORT_KEYS) <= set(data) & set(dir(report))
    for group in "layers", "cell_layers":
        (entry,), (as_data,) = getattr(report, group), data[group]
        assert set(LAYER_KEYS) <= set(as_data) & set(dir(entry))
    blocker = data["layers"][0]["blockers"][0]
    assert {"kind", "code", "message", "fix"} <= set(blocker)
    with pytest.raises(NotImplementedError, match="activation='relu'"):
        report.raise_if_incompatible()


def test_conversion_fields():
    layer = keras.layers.LSTM(2, "relu", unroll=True, name="a")
    layer.build(X.shape)
    result = keras.utils.convert_to_cudnn(layer, retrain=False, sample=None)
    assert (result.model.unroll, result.drift) == (False, None)
    assert result.changes[0]._asdict() == {
        "path": "a",
        "argument": "unroll",
        "old": True,
        "new": False,
        "keeps_predictions": True,
    }
    (left,) = result.remaining
    assert (left.path, left.blocker.code) == ("a", "activation")


@has_kernels
def test_tuning_keys(request):
    request.addfinalizer(keras.config.disable_rnn_autotune)
    keras.config.enable_rnn_autotune()
    layer = keras.layers.LSTM(2)
    layer(X)
    tuning = keras.utils.explain_cudnn(layer).layers[0].tuning
    assert {"winner", "timings_ms", "dropped", "seconds"} <= set(tuning)
    assert tuning["winner"] in tuning["timings_ms"]


@has_kernels
def test_simulated_gpu():
    layer = keras.layers.LSTM(2, use_cudnn=True)
    with simulated_gpu(rocm=False) as log:
        assert backend.rnn.is_cudnn_available()
        keras.ops.convert_to_numpy(layer(X))
    assert (log.forward, log.backward, log.batch_sizes) == (1, 0, [1])
    assert layer.last_runtime == "cudnn"
