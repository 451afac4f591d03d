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

    return torch.export.export(Module(), (x,), strict=False).module()(x)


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
TRACERS = ("compile", "exported")


def check_transform(test, name, transform, masked):
    layer = getattr(layers, name)(3, return_sequences=True)
    twin = twin_on_loop(layer, X.shape)
    mask = ops.array(MASK) if masked else None
    function = TRANSFORMS[transform]
    if transform in TRACERS:
        # These cannot trace the generic loop.
        expected = twin(X, mask=mask)
    else:
        expected = function(lambda x: twin(x, mask=mask), ops.array(X.copy()))
    actual = function(lambda x: layer(x, mask=mask), ops.array(X.copy()))
    test.assertAllClose(
        actual, expected, 3e-2 if transform == "autocast" else 1e-5
    )


class TransformTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(backend.device("cpu"))

    @parameterized.product(
        name=NAMES,
        transform=[x for x in TRANSFORMS if x not in TRACERS],
        masked=(False, True),
    )
    def test_transform(self, name, transform, masked):
        check_transform(self, name, transform, masked)

    # Tracing is slow, and both cells share the loop's code for masks.
    @parameterized.product(
        ({"name": "LSTM", "masked": False}, {"name": "GRU", "masked": True}),
        transform=TRACERS,
    )
    def test_tracer(self, name, transform, masked):
        check_transform(self, name, transform, masked)

    def test_flops_are_still_counted(self):
        from torch.utils.flop_counter import FlopCounterMode

        layer = layers.LSTM(3)
        layer.build(X.shape)
        with FlopCounterMode(display=False) as counter:
            layer(X)
        self.assertEqual(counter.get_total_flops(), 2 * 3 * 4 * (2 + 3) * 12)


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
        # Switching cuDNN off for the recomputation would affect all threads.
        with mock.patch.object(torch._C, "_set_cudnn_enabled") as switch:
            flag = mock.PropertyMock(side_effect=lambda *on: not on or switch())
            with mock.patch.object(type(torch.backends.cudnn), "enabled", flag):
                check_transform(self, name, "second_order", masked)
        switch.assert_not_called()
        self.assertEqual(self.kernel.forward, 1)

    def test_a_mask_adds_no_feature(self):
        layer = layers.LSTM(8, return_state=True, dtype="mixed_float16")
        layer(ops.ones((3, 4, 128)), mask=MASK)
        self.assertEqual(self.kernel.feature_counts, [128])

    @parameterized.parameters(1e6, 1e30)
    def test_carry_holds_against_any_bias(self, size):
        layer = layers.LSTM(3, return_state=True)
        layer.build(X.shape)
        for gates in ([size, size, 1, 1], [size, -size, 1, 1]):
            layer.cell.bias.assign(np.repeat(gates, 3))
            self.assertKernelMatchesLoop(layer, X, mask=MASK)

    @parameterized.parameters("forward_mode", "jacrev", "vmap")
    def test_transform_takes_the_loop(self, transform):
        check_transform(self, "LSTM", transform, masked=True)
        self.assertEqual(self.kernel.forward, 0)
        strict = layers.LSTM(3, use_cudnn=True)
        strict.build(X.shape)
        with self.assertRaisesRegex(ValueError, "vmap, forward mode"):
            TRANSFORMS[transform](strict, ops.array(X))


@pytest.mark.gpu
class RealOpTest(SimulatedOpTest):
    simulated = False
