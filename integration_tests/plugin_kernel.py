"""A `CudnnKernel` of someone else's, written against the first release.

plugin_backend_test.py runs this file with pytest, once for each backend.
"""

import warnings

import numpy as np
import pytest

import keras
from keras import layers
from keras import ops
from keras.src import backend
from keras.src.backend.common.cudnn import Blocker
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.gpu_test_case import twin_on_loop

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
MASK = np.array([[1, 1, 0], [0, 1, 1]], bool)
NO_GRU = Blocker("environment", "no_kernel", "It has no GRU.", "Use an LSTM.")
TOO_LONG = Blocker("input", "too_long", "It takes three steps.", "Split it.")


class LSTMKernel(CudnnKernel):
    input_conditions = ("is short",)

    def __init__(self):
        super().__init__(backend.rnn)
        self.calls = []

    def machine_blockers(self):
        return []

    def layer_blockers(self, cell_type, dtype):
        return [NO_GRU] if cell_type == "gru" else []

    def input_blockers(self, inputs, mask):
        return [TOO_LONG] if inputs.shape[1] > 3 else []

    def runs_despite(self, codes, inputs):
        return False

    def run(self, call):
        self.calls.append("run")
        call = call.with_tensors().with_bias()

        def step(x, states):
            z = x @ call.kernel + states[0] @ call.recurrent_kernel + call.bias
            i, f, g, o = ops.split(z, 4, axis=1)
            c = ops.sigmoid(f) * states[1] + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
            return h, [h, c]

        return backend.rnn.rnn(
            *(step, call.inputs, call.states, call.go_backwards, call.mask),
            zero_output_for_mask=call.zero_output_for_mask,
            return_all_outputs=call.return_sequences,
        )

    def run_loop(self, call):
        self.calls.append("run_loop")


@pytest.fixture
def kernel(monkeypatch):
    kernel = LSTMKernel()
    monkeypatch.setattr(backend.rnn, "cudnn_kernel", kernel, raising=False)
    return kernel


def assert_matches_loop(layer, x=X, **options):
    x = ops.convert_to_tensor(x)
    expected = to_numpy(twin_on_loop(layer, x.shape)(x, **options))
    for a, b in zip(to_numpy(layer(x, **options)), expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("directions", [1, 2])
def test_runs_what_it_accepts(kernel, directions, mask):
    layer = layers.LSTM(2, return_sequences=True, use_cudnn=True)
    if directions == 2:
        layer = layers.Bidirectional(layer)
    assert_matches_loop(layer, mask=mask)
    assert kernel.calls == ["run"] * directions
    assert layer.last_runtime == "cudnn"


@pytest.mark.parametrize(
    "cell, steps, blocker",
    [(layers.GRU, 3, NO_GRU), (layers.LSTM, 4, TOO_LONG)],
)
def test_states_its_own_limits(kernel, cell, steps, blocker):
    x, layer = np.ones((2, steps, 4), "float32"), cell(2)
    with pytest.raises(NotImplementedError) as caught:
        cell(2, use_cudnn=True)(x)
    assert caught.value.blockers == [blocker]
    assert_matches_loop(layer, x)
    assert (kernel.calls, layer.last_runtime) == (["run_loop"], "loop")


def test_may_run_a_blocked_call(kernel):
    kernel.runs_despite = lambda codes, inputs: codes == {"too_long"}
    layer = layers.LSTM(2)
    with pytest.warns(match=TOO_LONG.message):
        assert_matches_loop(layer, np.ones((2, 4, 4), "float32"))
    assert (kernel.calls, layer.last_runtime) == (["run"], "fused")


def test_failure_is_reported(kernel):
    def fail(call):
        raise NotImplementedError from MemoryError("No workspace")

    kernel.run, layer = fail, layers.LSTM(2)
    with pytest.warns(match="No workspace"):
        assert_matches_loop(layer)
    assert layer.last_runtime == "loop"
    with pytest.raises(NotImplementedError) as caught:
        layers.LSTM(2, use_cudnn=True)(X)
    assert [b.code for b in caught.value.blockers] == ["kernel_failed"]
    assert isinstance(caught.value.__cause__, MemoryError)


def test_gives_its_own_warnings(kernel):
    kernel.warn_once = lambda record, message: kernel.calls.append(message)
    with warnings.catch_warnings(action="error", category=UserWarning):
        layers.LSTM(2, "relu")(X)
    assert "activation='relu'" in kernel.calls[0]


def test_report_asks_it(kernel):
    model = keras.Sequential([layers.LSTM(2), layers.GRU(2)])
    report = keras.utils.explain_cudnn(model)
    assert report.machine_blockers == []
    assert [entry.blockers for entry in report.layers] == [[], [NO_GRU]]
    assert report.layers[0].uses_cudnn
    assert "is short" in report.layers[0].input_conditions
