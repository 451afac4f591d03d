from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

pytestmark = pytest.mark.skipif(
    config.backend() != "torch", reason="torch only"
)

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
NAMES = ("LSTM", "GRU")


def second_order(layer, x):
    x = x.requires_grad_()
    (first,) = torch.autograd.grad(
        layer(x).square().sum(), x, create_graph=True
    )
    return torch.autograd.grad(first.square().sum(), x)[0]


def forward_mode(layer, x):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        return torch.autograd.forward_ad.unpack_dual(layer(dual)).tangent


def autocast(layer, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return layer(x).float()


def changed_in_place(layer, x):
    y = layer(x.requires_grad_())
    y += 1
    return torch.autograd.grad(y.square().sum(), x)[0]


def exported(layer, x):
    class Module(torch.nn.Module):
        def forward(self, x):
            return layer(x)

    return torch.export.export(Module(), (x,)).module()(x)


TRANSFORMS = {
    "second_order": second_order,
    "forward_mode": forward_mode,
    "autocast": autocast,
    "changed_in_place": changed_in_place,
    "exported": exported,
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "vmap": lambda f, x: torch.func.vmap(f)(torch.stack([x, -x])),
    "jacobian": lambda f, x: torch.autograd.functional.jacobian(
        f, x, vectorize=True
    ),
    "compile": lambda f, x: torch.compile(f, backend="eager")(x),
}


def check_transform(test, name, transform, masked):
    layer = getattr(layers, name)(3, return_sequences=True)
    twin = twin_on_loop(layer, X.shape)
    mask = ops.array(MASK) if masked else None
    function = TRANSFORMS[transform]
    if transform in ("compile", "exported"):
        # The generic loop does not survive these.
        expected = twin(X, mask=mask)
    else:
        expected = function(lambda x: twin(x, mask=mask), ops.array(X.copy()))
    actual = function(lambda x: layer(x, mask=mask), ops.array(X.copy()))
    test.assertAllClose(
        actual, expected, 3e-2 if transform == "autocast" else 1e-5
    )


class CPUOpTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))

    @parameterized.product(name=NAMES, masked=(False, True))
    def test_runs_the_fused_op(self, name, masked):
        layer = getattr(layers, name)(3, return_state=True)
        mask, op = MASK if masked else None, getattr(torch, name.lower())
        expected = twin_on_loop(layer, X.shape)(X, mask=mask)
        with mock.patch.object(torch._VF, name.lower(), wraps=op) as spy:
            actual = layer(X, mask=mask)
        spy.assert_called_once()
        self.assertEqual(layer.last_runtime, "fused")
        self.assertAllClose(ops.stack(actual), ops.stack(expected), atol=1e-5)

    @parameterized.product(
        name=NAMES, transform=list(TRANSFORMS), masked=(False, True)
    )
    def test_transform(self, name, transform, masked):
        check_transform(self, name, transform, masked)

    def test_flops_are_still_counted(self):
        from torch.utils.flop_counter import FlopCounterMode

        layer = layers.LSTM(3)
        layer.build(X.shape)
        with FlopCounterMode(display=False) as counter:
            layer(X)
        self.assertEqual(counter.get_total_flops(), 2 * 3 * 4 * (2 + 3) * 12)

    def test_carry_holds_against_large_weights(self):
        layer = layers.LSTM(3, return_state=True, bias_initializer="ones")
        layer.build(X.shape)
        layer.cell.bias.assign(np.repeat([1e6, -1e6, 1, 1], 3))
        expected = twin_on_loop(layer, X.shape)(X, mask=MASK)
        self.assertAllClose(layer(X, mask=MASK)[2], expected[2], atol=1e-5)

    @parameterized.product(
        name=NAMES,
        arguments=({"activation": "relu"}, {"recurrent_dropout": 0.5}),
    )
    def test_loop_does_not_call_the_cell(self, name, arguments):
        layer = getattr(layers, name)(3, seed=1, **arguments)
        call = {"mask": MASK, "training": True}
        expected = twin_on_loop(layer, X.shape)(X, **call)
        with mock.patch.object(layer.cell, "forward") as cell:
            self.assertAllClose(layer(X, **call), expected, atol=1e-5)
        cell.assert_not_called()
        self.assertEqual(layer.last_runtime, "loop")


class SimulatedOpTest(GPUTestCase):
    @parameterized.product(name=NAMES, wrap=(False, True))
    @pytest.mark.filterwarnings("error:RNN module weights")
    def test_weights_are_one_buffer(self, name, wrap):
        layer = getattr(layers, name)(3, bias_initializer="random_normal")
        layer = layers.Bidirectional(layer) if wrap else layer
        self.assertKernelMatchesLoop(layer, X)
        self.assertEqual(self.kernel.repacked, 0)

    @parameterized.product(name=NAMES, masked=(False, True))
    def test_second_order(self, name, masked):
        check_transform(self, name, "second_order", masked)
        self.assertTrue(torch.backends.cudnn.enabled)
        self.assertEqual(self.kernel.forward, 1)

    @parameterized.parameters("forward_mode", "jacrev", "vmap")
    def test_transform_takes_the_loop(self, transform):
        check_transform(self, "LSTM", transform, masked=True)
        self.assertEqual(self.kernel.forward, 0)
        strict = layers.LSTM(3, use_cudnn=True)
        strict.build(X.shape)
        with self.assertRaisesRegex(ValueError, "torch.func, forward mode"):
            TRANSFORMS[transform](strict, ops.array(X))


@pytest.mark.gpu
class RealOpTest(SimulatedOpTest):
    simulated = False
