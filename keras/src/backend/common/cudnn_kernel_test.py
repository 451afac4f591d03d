import types
from unittest import mock

import numpy as np
import pytest

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn_kernel import CudnnKernel

X = np.ones((2, 3, 4), "float32")


class PluginBackendTest(testing.TestCase):
    """A backend with only the functions that Keras has always asked for."""

    def plug_in(self, has_cudnn, **functions):
        module = types.SimpleNamespace(
            rnn=backend.rnn.rnn,
            cudnn_ok=lambda *_, **__: has_cudnn,
            # Asked only because the backend is still named "tensorflow".
            _is_gpu_available=lambda: False,
            **functions,
        )
        self.enterContext(mock.patch.object(backend, "rnn", module))

    def test_keeps_its_fast_path_and_gets_reasons(self):
        state = np.full((2, 5), 7.0, "float32")
        lstm = mock.Mock(return_value=(state, state[:, None], [state, state]))
        self.plug_in(False, lstm=lstm)
        self.assertAllClose(layers.LSTM(5)(X), state)
        with self.assertRaisesRegex(ValueError, "has no cuDNN kernel"):
            layers.LSTM(5, use_cudnn=True)(X)
        lstm.assert_called_once()

    def test_may_have_cudnn(self):
        state = np.full((2, 5), 7.0, "float32")
        self.plug_in(True, gru=lambda *_, **__: (state, state, [state]))
        self.assertAllClose(layers.GRU(5, use_cudnn=True)(X), state)

    @pytest.mark.filterwarnings("error::UserWarning")
    def test_may_decline_quietly(self):
        decline = mock.Mock(side_effect=NotImplementedError("not this one"))
        self.plug_in(False, gru=decline, bidirectional_gru=decline)
        self.assertEqual(layers.Bidirectional(layers.GRU(5))(X).shape, (2, 10))
        self.assertEqual(decline.call_count, 3)

    def test_a_kernel_of_its_own_states_limits_and_runs(self):
        state = np.full((2, 5), 7.0, "float32")

        class Kernel(CudnnKernel):
            def layer_blockers(self, cell_type, dtype):
                return cudnn.dtype_blockers(dtype, ["float32"])

            def run(self, call):
                return state, state[:, None], [state, state]

        self.plug_in(True)
        backend.rnn.cudnn_kernel = Kernel(backend.rnn)
        self.assertAllClose(layers.LSTM(5, use_cudnn=True)(X), state)
        with self.assertRaisesRegex(ValueError, "takes float32, not float16"):
            layers.LSTM(5, use_cudnn=True, dtype="mixed_float16")(X)
