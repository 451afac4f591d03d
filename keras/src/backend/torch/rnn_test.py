from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config

if config.backend() == "torch":
    import torch

X = np.ones((2, 3, 4), "float32")
FUNCTIONS = ("is_cudnn_available", "is_config_cudnn_compatible")


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class CudnnTest(testing.TestCase):
    def pretend(self, gpu=True, build=True, on_gpu=True):
        for owner, name, value in (
            (torch.cuda, "is_available", gpu),
            (torch.backends.cudnn, "is_available", build),
            (backend.rnn, "_is_on_gpu", gpu and on_gpu),
        ):
            patch = mock.patch.object(owner, name, return_value=value)
            self.enterContext(patch)

    def assertBlockedBy(self, layer, expected):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)

    @parameterized.parameters(
        (True, ["no_gpu"]), (False, ["no_gpu", "no_cuda"])
    )
    def test_no_gpu(self, build, expected):
        self.pretend(gpu=False, build=build)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), expected)

    def test_disabled(self):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.addCleanup(setattr, torch.backends.cudnn, "enabled", True)
        torch.backends.cudnn.enabled = False
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), ["disabled"])

    def test_torchs_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(torch.tanh, torch.sigmoid, False), True)
        self.assertIs(check(torch.relu, torch.sigmoid, False), False)

    def test_cpu_tensor(self):
        self.pretend(on_gpu=False)
        self.assertBlockedBy(layers.LSTM(2, use_cudnn=True), ["device"])

    def test_tracing(self):
        layer = layers.LSTM(2, use_cudnn=True)
        layer.build(X.shape)
        self.pretend()
        self.assertBlockedBy(
            lambda x: torch.jit.trace(layer, torch.tensor(x)), ["tracing"]
        )

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_kernel_failure(self, name, wrap):
        self.pretend()
        layer = getattr(layers, name)(2, use_cudnn=True)
        layer = layers.Bidirectional(layer) if wrap else layer
        failure = RuntimeError("bad driver")
        with mock.patch.object(torch._VF, name.lower(), side_effect=failure):
            self.assertRaisesRegex(NotImplementedError, "bad driver", layer, X)

    def test_asking_does_not_break_a_compiled_graph(self):
        layer, x = layers.GRU(2), torch.tensor(X)
        expected = layer(x)
        compiled = torch.compile(layer, fullgraph=True, backend="eager")
        self.assertAllClose(compiled(x), expected, atol=1e-5)

    @parameterized.product(function=FUNCTIONS, name=("LSTM", "GRU"))
    def test_a_no_keeps_layers_off_the_kernel(self, function, name):
        self.pretend()
        cls, op = getattr(layers, name), name.lower()
        spy = mock.patch.object(torch._VF, op, wraps=getattr(torch, op))
        kernel = self.enterContext(spy)
        with mock.patch.object(backend.rnn, function, return_value=False):
            cls(2)(X)
            layers.Bidirectional(cls(2))(X)
        kernel.assert_not_called()
        cls(2, use_cudnn=True)(X)
        kernel.assert_called_once()
