from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src import tree
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent import flat_weights

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)


def make(name, **options):
    kind = getattr(layers, name.removeprefix("Bi"))
    layer = kind(2, bias_initializer="random_normal", **options)
    return layers.Bidirectional(layer) if name.startswith("Bi") else layer


def loss_of(outputs):
    return sum(output.square().sum() for output in tree.flatten(outputs))


def two_orders(layer, count, sources, **arguments):
    """Returns the first gradients twice, and then those of their norm."""
    x = ops.array(X).requires_grad_("x" in sources)
    states = [ops.array(X[:, i]) for i in range(count)]
    states = [state.requires_grad_("states" in sources) for state in states]
    layer.trainable = "weights" in sources
    wanted = [x, *states, *[weight.value for weight in layer.weights]]
    wanted = [tensor for tensor in wanted if tensor.requires_grad]
    loss = loss_of(layer(x, initial_state=states, **arguments))
    first = torch.autograd.grad(loss, wanted, create_graph=True)
    plain = torch.autograd.grad(loss, wanted, retain_graph=True)
    return [*first, *plain, *torch.autograd.grad(loss_of(first), wanted)]


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class SimulatedGpuOpTest(GPUTestCase):
    def check(self, name, sources, call=(), **options):
        layer = make(name, **options)
        twin = twin_on_loop(layer, X.shape)
        count = (1 + ("LSTM" in name)) * (1 + ("Bi" in name))
        results = [
            two_orders(x, count, sources, **dict(call)) for x in (layer, twin)
        ]
        for actual, expected in zip(*results, strict=True):
            self.assertAllClose(actual, expected, 1e-3, 1e-3)
        self.assertEqual(self.kernel.forward, 1)
        # Only the simulator counts backward passes.
        self.assertEqual(self.kernel.backward > 0, self.simulated)

    @parameterized.product(
        name=("LSTM", "BiLSTM", "BiGRU"),
        return_sequences=(False, True),
        return_state=(False, True),
    )
    def test_second_order_of_every_result(self, name, **options):
        self.check(name, ("x", "states", "weights"), **options)

    @parameterized.parameters("x", "states", "weights")
    def test_second_order_of_one_source(self, source):
        self.check("GRU", (source,), go_backwards=True, use_bias=False)

    def test_second_order_with_a_mask(self):
        call = {"mask": ops.array(MASK)}
        self.check("LSTM", ("x", "states", "weights"), call, return_state=True)

    def test_a_gradient_penalty(self):
        layer, found = make("LSTM"), []
        for each in (twin_on_loop(layer, X.shape), layer):
            x = ops.array(X).requires_grad_()
            loss = loss_of(each(x))
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            weights = [weight.value for weight in each.weights]
            found.append(torch.autograd.grad(loss + loss_of(slope), weights))
        self.assertAllSame(*found)
        self.assertEqual(self.kernel.forward, 1)

    def test_the_inputs_gradient_needs_none_for_the_weights(self):
        x = ops.array(X).requires_grad_()
        loss = loss_of(make("LSTM")(x))
        with mock.patch.object(flat_weights, "unflatten") as unflatten:
            torch.autograd.grad(loss, x)
        unflatten.assert_not_called()
        self.assertEqual(self.kernel.forward, 1)

    def test_states_of_both_directions_in_one_tensor(self):
        layer, states = make("BiGRU"), ops.array(X[:, :2].swapaxes(0, 1))
        expected = twin_on_loop(layer, X.shape)(X, initial_state=list(states))
        self.assertAllSame(layer(X, initial_state=states), expected)

    def test_a_batch_of_backward_passes(self):
        layer, jacobian = make("BiGRU"), torch.autograd.functional.jacobian
        expected = jacobian(twin_on_loop(layer, X.shape), ops.array(X))
        actual = jacobian(layer, ops.array(X), vectorize=True)
        self.assertAllSame(actual, expected)
        self.assertEqual(self.kernel.forward, 1)

    @parameterized.parameters((False, None), (True, MASK))
    def test_a_call_that_had_the_loop_keeps_its_layouts(self, use_bias, mask):
        layer = make("LSTM", use_bias=use_bias, return_sequences=True)
        y = layer(X, mask=mask)
        y += 1
        weights = [weight.value for weight in layer.weights]
        for gradient in torch.autograd.grad(y.sum(), weights):
            self.assertTrue(gradient.is_contiguous())
        self.assertEqual(self.kernel.forward, 1)

    @parameterized.parameters("GRU", "BiGRU")
    def test_changing_the_output_leaves_the_state(self, name):
        y, h, *_ = make(name, return_state=True)(X[:1])
        expected = h.detach().clone()
        y += 1
        self.assertAllClose(h, expected)


@pytest.mark.gpu
class RealGpuOpTest(SimulatedGpuOpTest):
    simulated = False
