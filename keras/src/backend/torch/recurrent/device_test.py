"""A call runs on Keras's device, wherever its input came from."""

import warnings

import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "torch":
    import torch

pytestmark = pytest.mark.skipif(
    config.backend() != "torch", reason="torch only"
)

SHAPE = (16, 40, 8)
MAKERS = {
    "LSTM": lambda **options: layers.LSTM(32, **options),
    "GRU": lambda **options: layers.GRU(32, **options),
    "SimpleRNN": lambda: layers.SimpleRNN(32),
    "stack": lambda: layers.RNN([layers.LSTMCell(4), layers.GRUCell(32)]),
    "Bidirectional": lambda **options: layers.Bidirectional(
        layers.LSTM(16, **options)
    ),
}


def on_the_cpu(masked):
    x = torch.randn(SHAPE, device="cpu", generator=torch.manual_seed(0))
    return x, x[..., 0] > -1 if masked else None


class OtherDeviceTest(testing.TestCase):
    @parameterized.product(name=list(MAKERS), masked=(False, True))
    def test_the_input_moves_to_the_weights(self, name, masked):
        x, mask = on_the_cpu(masked)
        # Any machine has this device, which stands for a GPU.
        with backend.device("meta"), warnings.catch_warnings():
            warnings.filterwarnings("error", "(?s).*kernel could not run")
            y = MAKERS[name]()(x, mask=mask)
        self.assertEqual((y.device.type, y.shape), ("meta", (16, 32)))


class SimulatedDeviceTest(GPUTestCase):
    @parameterized.product(
        name=("LSTM", "GRU", "Bidirectional"), masked=(False, True)
    )
    def test_an_input_on_the_cpu_gets_cudnn(self, name, masked):
        x, mask = on_the_cpu(masked)
        layer = MAKERS[name](use_cudnn=True)
        twin = twin_on_loop(layer, SHAPE)
        y = layer(x, mask=mask)
        self.assertGreater(self.kernel.forward, 0)
        self.assertEqual(y.device, layer.weights[0].value.device)
        x = x.to(y.device)
        self.assertAllSame(y, twin(x, mask=mask), atol=1e-4)


@pytest.mark.gpu
class RealDeviceTest(SimulatedDeviceTest):
    simulated = False
