from unittest import mock

import numpy as np
import pytest

from keras.src import layers
from keras.src import ops
from keras.src import saving
from keras.src import testing
from keras.src.backend import config

if config.backend() == "torch":
    import torch

X = np.array([[[1.0], [2.0], [3.0]]], "float32")
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
# The last outputs of `lstm()`, reading `X` forwards and backwards.
FORWARD, BACKWARD = 0.963, 0.859


def lstm(**kwargs):
    return layers.LSTM(1, **ONES, **kwargs)


class PretendedCuda(str):
    """A device that torch takes for the CPU, and Keras for a GPU."""

    type = "cuda"


@pytest.mark.skipif(config.backend() != "torch", reason="Mocks torch's GPU")
class BidirectionalFusionTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if torch.cuda.is_available() or torch.backends.mps.is_available():
            self.skipTest("The tensors must be on the CPU")
        self.kernel = mock.Mock(wraps=torch.lstm)
        for owner, name, value in (
            (torch._VF, "lstm", self.kernel),
            (torch.Tensor, "device", PretendedCuda("cpu")),
            (torch.cuda, "is_available", lambda: True),
            (torch.cuda, "get_device_capability", lambda *_: (8, 0)),
            (torch.backends.cudnn, "is_available", lambda: True),
        ):
            self.enterContext(mock.patch.object(owner, name, value))

    def assertGives(self, layer, expected, calls=2):
        self.assertAllClose(layer(X), [expected], atol=1e-3)
        self.assertEqual(self.kernel.call_count, calls)

    def test_plain_layers_share_one_call(self):
        layer = layers.Bidirectional(lstm())
        self.assertGives(layer, [FORWARD, BACKWARD], calls=1)

    def test_swapped_directions(self):
        first, second = lstm(go_backwards=True), lstm()
        layer = layers.Bidirectional(first, backward_layer=second)
        self.assertGives(layer, [BACKWARD, FORWARD])

    def test_subclass(self):
        class Negated(layers.LSTM):
            def call(self, sequences, initial_state=None):
                return -super().call(sequences, initial_state)

        with saving.CustomObjectScope({"Negated": Negated}):
            layer = layers.Bidirectional(Negated(1, **ONES))
        self.assertGives(layer, [-FORWARD, -BACKWARD])

    def test_activity_regularizer(self):
        layer = layers.Bidirectional(lstm(activity_regularizer="l1"))
        self.assertGives(layer, [FORWARD, BACKWARD])
        loss = ops.sum(ops.stack(layer.losses))
        self.assertAllClose(loss, 0.01 * (FORWARD + BACKWARD), atol=1e-4)

    def test_hook(self):
        layer = layers.Bidirectional(lstm())
        layer.backward_layer.register_forward_hook(lambda _, x, y: -y)
        self.assertGives(layer, [FORWARD, -BACKWARD])
