"""A second GPU kernel is one class, and one line in its backend's table."""

import warnings
from unittest import mock

import numpy as np
from absl.testing import parameterized

from keras.src import activations
from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


class ReluKernel(Implementation):
    """Stands for a GPU kernel whose LSTM takes `relu` as well as `tanh`."""

    name, description, runtime = "relu", "the relu kernel", "fused"
    errors = (MemoryError,)
    calls = 0

    def accepts(self, spec):
        takes = spec.activation in (activations.relu, activations.tanh)
        is_plain = not (spec.masked or spec.unroll or spec.drops_inside)
        return spec.cell_type == "lstm" and takes and is_plain

    def run(self, call):
        self.calls += 1
        call = call.with_tensors()
        (h, c), outputs = call.states, []
        for x in ops.unstack(call.inputs, axis=1):
            z = x @ call.kernel + h @ call.recurrent_kernel + call.bias
            i, f, g, o = ops.split(z, 4, axis=1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * call.spec.activation(g)
            h = ops.sigmoid(o) * call.spec.activation(c)
            outputs.append(h)
        return h, ops.stack(outputs, axis=1), [h, c]


def relu_kernel(test, above):
    """Puts the kernel just above or just below cuDNN, until `test` ends."""
    kernel, table = ReluKernel(), backend.rnn.table
    entries = list(table.implementations)
    place = [entry.name for entry in entries].index("cudnn")
    entries.insert(place if above else place + 1, kernel)
    test.enterContext(mock.patch.object(table, "implementations", entries))
    return kernel


class SimulatedSecondKernelTest(GPUTestCase):
    def assertRunsAs(self, layer, runtime):
        self.assertAllSame(layer(X), twin_on_loop(layer, X.shape)(X))
        self.assertEqual(layer.last_runtime, runtime)

    @parameterized.product(above=(True, False), policy=("warn", "error"))
    def test_a_layer_that_gets_it_is_not_warned(self, above, policy):
        relu = relu_kernel(self, above)
        with cudnn_fallback_scope(policy), warnings.catch_warnings():
            warnings.filterwarnings("error", "(?s).*cuDNN")
            self.assertRunsAs(layers.LSTM(2, "relu"), "fused")
        self.assertEqual((relu.calls, self.kernel.forward), (1, 0))

    @parameterized.parameters(True, False)
    def test_a_layer_that_gets_neither_is_warned(self, above):
        relu_kernel(self, above)
        with cudnn_fallback_scope("warn"):
            with self.assertWarnsRegex(UserWarning, "activation='elu'"):
                self.assertRunsAs(layers.LSTM(2, "elu"), "loop")

    @parameterized.parameters(True, False)
    def test_use_cudnn_true_means_cudnn(self, above):
        relu = relu_kernel(self, above)
        with self.assertRaises(CudnnUnavailableError) as caught:
            layers.LSTM(2, "relu", use_cudnn=True)(X)
        codes = [blocker.code for blocker in caught.exception.blockers]
        self.assertEqual(codes, ["activation"])
        self.assertRunsAs(layers.LSTM(2, use_cudnn=True), "cudnn")
        self.assertEqual((relu.calls, self.kernel.forward), (0, 1))

    @parameterized.parameters((True, "fused"), (False, "cudnn"))
    def test_the_higher_of_two_that_accept_runs(self, above, runtime):
        relu = relu_kernel(self, above)
        self.assertRunsAs(layers.LSTM(2), runtime)
        self.assertEqual((relu.calls, self.kernel.forward), (above, not above))

    def test_cudnn_runs_after_it_fails(self):
        relu_kernel(self, True).run = mock.Mock(side_effect=MemoryError("full"))
        with self.assertWarnsRegex(UserWarning, "MemoryError: full"):
            self.assertRunsAs(layers.LSTM(2), "cudnn")
        self.assertEqual(self.kernel.forward, 1)

    def test_it_runs_after_cudnn_fails(self):
        relu = relu_kernel(self, False)
        entries = backend.rnn.table.implementations
        failing = mock.Mock(side_effect=MemoryError("full"))
        cudnn = entries[entries.index(relu) - 1]
        with mock.patch.multiple(cudnn, run=failing, errors=(MemoryError,)):
            with self.assertWarnsRegex(UserWarning, "MemoryError: full"):
                self.assertRunsAs(layers.LSTM(2), "fused")
            with self.assertRaisesRegex(CudnnUnavailableError, "full"):
                layers.LSTM(2, use_cudnn=True)(X)
        self.assertEqual(relu.calls, 1)
