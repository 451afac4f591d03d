"""What the releases have promised. A release adds to it, and removes nothing.

released_api_test.py runs this file with pytest, once for each backend.
"""

import json
import pkgutil
import typing

import numpy as np
import pytest

import keras
from keras.src import backend
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn_kernel import CudnnKernel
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
CODES = """
    activation recurrent_activation recurrent_dropout implementation unroll
    reset_after cell no_gpu no_cuda disabled amd_gpu not_nvidia no_kernel dtype
    precision empty_input shape device xla tracing export transform mask
    kernel_failed layer_type not_built not_examined use_cudnn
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
# The public names that each module under `keras.src` had when it was released.
MODULES = {
    "backend.common.cudnn": """
        Activation Kind Code HEADINGS Blocker CudnnUnavailableError describe
        required_error blocked_error require label no_gpu_blocker
        no_cuda_blocker no_kernel_blocker mask_blocker device_blocker
        tracing_blocker require_success failure_blocker environment_blocker
        input_blocker foreign_gpu_blocker dtype_blockers export_blocker
        config_blockers is_config_cudnn_compatible
        Blocker.kind Blocker.code Blocker.message Blocker.fix
    """,
    "backend.common.cudnn_kernel": """
        CudnnKernel CudnnKernel.input_conditions CudnnKernel.machine_blockers
        CudnnKernel.layer_blockers CudnnKernel.input_blockers
        CudnnKernel.is_exporting CudnnKernel.warn_once CudnnKernel.runs_despite
        CudnnKernel.run CudnnKernel.run_loop
    """,
    "testing.gpu_test_case": """
        GPU_BACKENDS simulated_gpu pretended_gpu real_gpu to_numpy twin_on_loop
        GPUTestCase GPUTestCase.simulated GPUTestCase.skip_without_kernel
        GPUTestCase.assertAllSame GPUTestCase.assertKernelMatchesLoop
    """,
}
has_kernels = pytest.mark.skipif(
    keras.backend.backend() == "numpy", reason="NumPy has only the loop."
)


@pytest.mark.parametrize("package", ["keras", "keras._tf_keras.keras"])
@pytest.mark.parametrize("name", NAMES)
def test_public_name(package, name):
    assert callable(pkgutil.resolve_name(f"{package}.{name}"))


@pytest.mark.parametrize(
    "name",
    [
        f"{module}:{name}"
        for module, names in MODULES.items()
        for name in names.split()
    ],
)
def test_name_in_a_released_module(name):
    assert pkgutil.resolve_name(f"keras.src.{name}") is not None


def test_the_two_functions():
    assert isinstance(backend.rnn.is_cudnn_available(), bool)
    is_compatible = backend.rnn.is_config_cudnn_compatible
    arguments = (keras.activations.tanh, keras.activations.sigmoid, False, True)
    options = {"recurrent_dropout": 0, "dropout": 0.5, "implementation": 2}
    assert is_compatible(*arguments, cell_type="lstm", **options) is True
    assert (
        is_compatible(*arguments, cell_type="gru", reset_after=False) is False
    )


def test_blocker_codes():
    assert set(CODES) <= set(typing.get_args(cudnn.Code))


def test_error():
    with pytest.raises(cudnn.CudnnUnavailableError) as caught:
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
    candidates = {
        "jax": {"scan", "hoisted", "unrolled"},
        "tensorflow": {"loop", "xla_loop"},
        "torch": {"dense", "loop"},
    }[keras.backend.backend()]
    assert candidates <= {*tuning["timings_ms"], *tuning["dropped"]}


@has_kernels
def test_simulated_gpu():
    layer, hook = keras.layers.LSTM(2, use_cudnn=True), backend.rnn.cudnn_kernel
    assert isinstance(hook, CudnnKernel)
    with simulated_gpu(rocm=False) as log:
        assert backend.rnn.is_cudnn_available()
        assert hook.machine_blockers() == []
        keras.ops.convert_to_numpy(layer(X))
    assert (log.forward, log.backward, log.batch_sizes) == (1, 0, [1])
    assert layer.last_runtime == "cudnn"
