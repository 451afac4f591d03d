import contextlib

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import twin_on_loop

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def weights_of(layer):
    return layer.cell.kernel, layer.cell.recurrent_kernel, layer.cell.bias


class SimulatedFunctionalTest(GPUTestCase):
    def prepare(self, name, x=X, **options):
        """Returns the loop's outputs, and `backend.rnn`'s arguments for `x`."""
        layer = getattr(layers, name)(5, return_sequences=True, **options)
        expected = twin_on_loop(layer, X.shape)(X)
        inputs = (ops.convert_to_tensor(x), *layer.get_initial_state(2), None)
        return expected, (*inputs, *weights_of(layer), ops.tanh, ops.sigmoid)

    @parameterized.parameters("LSTM", "GRU")
    def test_matches_the_layer(self, name):
        self.skip_without_kernel(name)
        expected, arguments = self.prepare(name, go_backwards=True)
        function = getattr(backend.rnn, name.lower())
        result = function(*arguments, return_sequences=True, go_backwards=True)
        self.assertAllSame(result[1], expected)
        self.assertEqual(self.kernel.forward, 1)

    @parameterized.parameters("LSTM", "GRU")
    def test_a_misspelt_argument_is_an_error(self, name):
        function = getattr(backend.rnn, name.lower())
        with self.assertRaisesRegex(TypeError, "go_backward"):
            function(*self.prepare(name)[1], go_backward=True)

    def test_miopen_gets_only_the_activation_that_it_computes(self):
        if not self.simulated:
            self.skipTest("Simulates MIOpen")
        expected, arguments = self.prepare("LSTM")
        with simulated_gpu(rocm=True) as kernel:
            result = backend.rnn.lstm(*arguments, return_sequences=True)
            self.assertAllSame(result[1], expected)
            # A backend may run this on a loop, or leave it to the layer.
            with contextlib.suppress(NotImplementedError):
                result = backend.rnn.lstm(*arguments[:-2], ops.elu, ops.sigmoid)
                ops.convert_to_numpy(result[0])
        self.assertEqual(kernel.forward, 1)

    @pytest.mark.skipif(config.backend() == "jax", reason="Has no such option")
    def test_time_major(self):
        expected, arguments = self.prepare("LSTM", X.swapaxes(0, 1).copy())
        is_torch = config.backend() == "torch"
        option = {"batch_first": False} if is_torch else {"time_major": True}
        result = backend.rnn.lstm(*arguments, return_sequences=True, **option)
        self.assertAllSame(ops.swapaxes(result[1], 0, 1), expected)

    @parameterized.parameters("LSTM", "GRU")
    @pytest.mark.skipif(config.backend() == "tensorflow", reason="Never fuses")
    def test_bidirectional(self, name):
        self.skip_without_kernel(name)
        layer = layers.Bidirectional(getattr(layers, name)(5), merge_mode=None)
        expected = twin_on_loop(layer, X.shape)(X)
        forward, backward = layer.forward_layer, layer.backward_layer
        results = getattr(backend.rnn, f"bidirectional_{name.lower()}")(
            *(X, *forward.get_initial_state(2) * 2, None),
            *(*weights_of(forward), *weights_of(backward)),
            *(ops.tanh, ops.sigmoid),
        )
        self.assertAllSame([result[0] for result in results], expected)
        self.assertEqual(self.kernel.forward, 1)


@pytest.mark.gpu
class RealFunctionalTest(SimulatedFunctionalTest):
    simulated = False
