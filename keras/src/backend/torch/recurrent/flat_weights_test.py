import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.recurrent.spec import Spec

if config.backend() == "torch":
    import torch

    from keras.src.backend.torch.recurrent import flat_weights

OPS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn_tanh"}


def weights_of(layer):
    weights = (layer.cell.kernel, layer.cell.recurrent_kernel, layer.cell.bias)
    return [None if weight is None else weight.value for weight in weights]


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
class FlatWeightsTest(testing.TestCase):
    @parameterized.product(name=list(OPS), use_bias=(True, False))
    def test_both_directions_compute_the_layer(self, name, use_bias):
        forward = getattr(layers, name)(
            3,
            return_sequences=True,
            use_bias=use_bias,
            bias_initializer="random_normal",
        )
        layer = layers.Bidirectional(forward)
        layer.forward_layer.use_cudnn = layer.backward_layer.use_cudnn = False
        layer.build((2, 4, 5))
        weights = [weight.value for weight in layer.weights]
        x = torch.randn(2, 4, 5, device=weights[0].device)

        cell_type = name.lower().removesuffix("rnn")
        spec = Spec(cell_type, "float32", 3)
        both = weights_of(layer.forward_layer) + weights_of(
            layer.backward_layer
        )
        views = flat_weights.flatten(spec, both)
        address = views[0].untyped_storage().data_ptr()
        for view in sorted(views, key=lambda view: -view.ndim):
            self.assertEqual(view.data_ptr(), address)
            address += view.nbytes

        h = x.new_zeros(2, 2, 3)
        states = [h, h] if name == "LSTM" else h
        flags = (True, 1, 0.0, True, True, True)
        views = [view.requires_grad_() for view in views]
        actual = getattr(torch, OPS[name])(x, states, views, *flags)[0]
        expected = layer(x)
        self.assertAllClose(actual, expected, 1e-4, 1e-4)

        found = torch.autograd.grad(actual.square().sum(), views)
        found = flat_weights.unflatten(spec, found)
        found = [x for x, weight in zip(found, both) if weight is not None]
        wanted = torch.autograd.grad(expected.square().sum(), weights)
        for pair in zip(found, wanted, strict=True):
            self.assertAllClose(*pair, 1e-4, 1e-4)
