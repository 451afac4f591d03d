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


class PretendedCuda(str):
    """A device that torch takes for the CPU, and Keras for a GPU."""

    type = "cuda"


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class CudnnTest(testing.TestCase):
    def patch(self, owner, name, value):
        self.enterContext(mock.patch.object(owner, name, value))

    def pretend(self, gpu=True, on_gpu=True, mps=False, hip=None):
        if torch.cuda.is_available() or torch.backends.mps.is_available():
            self.skipTest("The tensors must be on the CPU")
        self.patch(torch.cuda, "is_available", lambda: gpu)
        self.patch(torch.cuda, "get_device_capability", lambda *_: (8, 0))
        self.patch(torch.backends.cudnn, "is_available", lambda: True)
        if mps:
            core = mock.Mock(DEFAULT_DEVICE="mps", get_device=lambda: "cpu")
            self.patch(backend.rnn, "core", core)
        self.patch(torch.version, "hip", hip)
        if gpu and on_gpu:
            self.patch(torch.Tensor, "device", PretendedCuda("cpu"))

    def assertBlockedBy(self, layer, expected, **kwargs):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X, **kwargs)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)
        return str(caught.exception)

    @parameterized.parameters(
        ({"gpu": False}, "no_gpu"),
        ({"gpu": False, "mps": True}, "not_nvidia"),
        ({"hip": "6.0"}, "amd_gpu"),
    )
    def test_machine(self, machine, code):
        self.pretend(**machine)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), [code])

    def test_disabled(self):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.addCleanup(setattr, torch.backends.cudnn, "enabled", True)
        torch.backends.cudnn.enabled = False
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), ["disabled"])

    def test_disabled_hides_no_other_reason(self):
        self.pretend(gpu=False)
        self.addCleanup(setattr, torch.backends.cudnn, "enabled", True)
        torch.backends.cudnn.enabled = False
        layer = layers.GRU(2, use_cudnn=True)
        self.assertBlockedBy(layer, ["no_gpu", "disabled"])

    def test_build_without_cudnn(self):
        self.pretend()
        self.patch(torch.backends.cudnn, "is_available", lambda: False)
        self.assertBlockedBy(layers.GRU(2, use_cudnn=True), ["no_cuda"])

    def test_bfloat16_on_an_old_gpu(self):
        self.pretend()
        self.patch(torch.backends.cudnn, "version", lambda: 91200)
        layer = layers.LSTM(2, dtype="mixed_bfloat16", use_cudnn=True)
        self.assertBlockedBy(layer, ["dtype"])

    def test_build_without_cuda(self):
        self.pretend(gpu=False)
        self.patch(torch.backends.cudnn, "is_available", lambda: False)
        layer = layers.GRU(2, use_cudnn=True)
        self.assertBlockedBy(layer, ["no_gpu", "no_cuda"])

    def test_asking_does_not_break_a_compiled_graph(self):
        layer, x = layers.GRU(2), torch.tensor(X)
        expected = layer(x)
        compiled = torch.compile(layer, fullgraph=True, backend="eager")
        self.assertAllClose(compiled(x), expected, atol=1e-5)

    def test_torchs_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(torch.tanh, torch.sigmoid, False), True)
        self.assertIs(check(torch.relu, torch.sigmoid, False), False)

    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_cpu_tensor(self, cls):
        self.pretend(on_gpu=False)
        with self.assertRaisesRegex(NotImplementedError, "(?i)gpu"):
            cls(2, use_cudnn=True)(X)

    def test_tracing(self):
        if not hasattr(torch.jit, "trace"):
            self.skipTest("This torch has no torch.jit.trace")
        layer = layers.LSTM(2, use_cudnn=True)
        layer.build(X.shape)
        self.pretend()
        with self.assertRaisesRegex(NotImplementedError, "traced|tracing"):
            torch.jit.trace(layer, torch.tensor(X))

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_an_unblocked_layer_runs_the_kernel(self, name, wrap):
        self.pretend()
        kernel = mock.Mock(wraps=getattr(torch, name.lower()))
        self.patch(torch._VF, name.lower(), kernel)
        layer = getattr(layers, name)(2, use_cudnn=True)
        layer = layers.Bidirectional(layer) if wrap else layer
        self.assertEqual(layer(X).shape, (2, 4 if wrap else 2))
        kernel.assert_called_once()

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_kernel_failure_stops_only_a_layer_that_requires_it(
        self, name, wrap
    ):
        def make(use_cudnn):
            layer = getattr(layers, name)(2, use_cudnn=use_cudnn)
            return layers.Bidirectional(layer) if wrap else layer

        self.pretend()
        kernel = mock.Mock(side_effect=RuntimeError("bad driver"))
        self.patch(torch._VF, name.lower(), kernel)
        self.assertRaisesRegex(RuntimeError, "bad driver", make(True), X)
        self.assertEqual(make("auto")(X).shape, (2, 4 if wrap else 2))
