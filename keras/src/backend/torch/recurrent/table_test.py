from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config


def codes(layer, batch_size=2, **kwargs):
    try:
        layer(ops.ones((batch_size, 3, 4)), **kwargs)
    except NotImplementedError as error:
        return [blocker.code for blocker in error.blockers]
    return []


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class TorchTableTest(testing.TestCase):
    def pretend(self, gpu=True, build=True, mps=False, on_gpu=True, **flags):
        for target, value in (
            ("torch.cuda.is_available", gpu),
            ("torch.backends.cudnn.is_available", build),
            ("torch.backends.cudnn.version", flags.get("version", 91000)),
            ("torch.cuda.get_device_capability", (9, 0)),
            ("keras.src.backend.torch.rnn._is_on_gpu", gpu and on_gpu),
        ):
            self.enterContext(mock.patch(target, return_value=value))
        self.enterContext(mock.patch("torch.version.hip", flags.get("hip")))
        if mps:
            core = self.enterContext(mock.patch.object(backend.rnn, "core"))
            core.DEFAULT_DEVICE = "mps"
        if flags.get("disabled"):
            import torch

            self.addCleanup(setattr, torch.backends.cudnn, "enabled", True)
            torch.backends.cudnn.enabled = False

    @parameterized.parameters(
        ({}, []),
        ({"gpu": False}, ["no_gpu"]),
        ({"gpu": False, "build": False}, ["no_gpu", "no_cuda"]),
        ({"gpu": False, "mps": True}, ["not_nvidia"]),
        ({"hip": "6.2"}, ["amd_gpu"]),
        ({"disabled": True}, ["disabled"]),
    )
    def test_machine(self, machine, expected):
        self.pretend(**machine)
        self.assertIs(backend.rnn.is_cudnn_available(), not expected)
        self.assertEqual(codes(layers.GRU(2, use_cudnn=True)), expected)

    @parameterized.parameters((91200, ["dtype"]), (91300, []))
    def test_bfloat16(self, version, expected):
        self.pretend(version=version)
        layer = layers.GRU(2, use_cudnn=True, dtype="mixed_bfloat16")
        self.assertEqual(codes(layer), expected)

    @parameterized.parameters("lstm", "gru")
    def test_functions_without_a_layer(self, name):
        cls = getattr(layers, name.upper())
        layer = cls(2, return_sequences=True, use_cudnn=False)
        x, cell = ops.array(np.random.rand(2, 3, 4), "float32"), layer.cell
        expected, states = layer(x), layer.get_initial_state(2)
        weights = (cell.kernel, cell.recurrent_kernel, cell.bias)
        activations = (cell.activation, cell.recurrent_activation)
        _, outputs, _ = getattr(backend.rnn, name)(
            x, *states, None, *weights, *activations, return_sequences=True
        )
        self.assertAllClose(outputs, expected)
        both = getattr(backend.rnn, f"bidirectional_{name}")
        arguments = (x, *states * 2, None, *weights * 2, *activations)
        self.pretend(gpu=False)
        self.assertRaises(NotImplementedError, both, *arguments)
        self.pretend()
        self.assertAllClose(both(*arguments)[0][0], expected[:, -1], atol=1e-5)

    def test_global_hook_sees_the_cell_of_a_masked_call(self):
        import torch

        layer, seen = layers.LSTM(2), []
        hook = torch.nn.modules.module.register_module_forward_hook
        self.addCleanup(hook(lambda module, *_: seen.append(module)).remove)
        layer(ops.ones((2, 3, 4)), mask=ops.ones((2, 3), "bool"))
        self.assertIn(layer.cell, seen)

    def test_deciding_does_not_break_a_compiled_graph(self):
        import torch

        layer, x = layers.LSTM(2, dtype="mixed_bfloat16"), ops.ones((2, 3, 4))
        expected = layer(x)
        compiled = torch.compile(layer, fullgraph=True, backend="eager")
        self.assertAllClose(compiled(x), expected, atol=1e-2)

    @parameterized.parameters({"hip": "6.2"}, {"disabled": True})
    def test_native_op_still_runs_under_auto(self, **machine):
        import torch

        self.pretend(**machine)
        layer, x = layers.GRU(2), ops.ones((2, 3, 4))
        with mock.patch.object(torch._VF, "gru", wraps=torch.gru) as op:
            actual = layer(x)
        op.assert_called_once()
        layer.use_cudnn = False
        self.assertAllClose(actual, layer(x), atol=1e-5)

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_kernel_failure(self, name, wrap):
        self.pretend()
        failure = RuntimeError("CUDNN_STATUS_NOT_SUPPORTED")
        op = mock.patch(f"torch._VF.{name.lower()}", side_effect=failure)
        self.enterContext(op)

        def make(use_cudnn):
            layer = getattr(layers, name)(2, use_cudnn=use_cudnn)
            return layers.Bidirectional(layer) if wrap else layer

        x = np.random.rand(2, 3, 4)
        with self.assertRaisesRegex(ValueError, "NOT_SUPPORTED") as caught:
            make(True)(x)
        self.assertIs(caught.exception.__cause__, failure)

        auto, loop = make("auto"), make(False)
        with self.assertWarnsRegex(UserWarning, "NOT_SUPPORTED"):
            output = auto(x)
        loop.build(x.shape)
        loop.set_weights(auto.get_weights())
        self.assertAllClose(output, loop(x), atol=1e-5)
