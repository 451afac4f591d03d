import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config

X = np.array([[[1.0], [2.0], [3.0]]], "float32")
MASK = np.array([[True, True, False]])
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}


class UnrolledMaskTest(testing.TestCase):
    @parameterized.parameters(
        (False, [0.370, 0.817, 0]), (True, [0, 0.608, 0.763])
    )
    def test_zero_output(self, go_backwards, expected):
        layer = layers.LSTM(
            1,
            unroll=True,
            zero_output_for_mask=True,
            return_sequences=True,
            go_backwards=go_backwards,
            **ONES,
        )
        self.assertAllClose(layer(X, mask=MASK)[0, :, 0], expected, atol=1e-3)

    @parameterized.parameters(False, True)
    def test_masked_first_step(self, unroll):
        state, mask = [ops.full((1, 1), 0.5)] * 2, MASK[:, ::-1].copy()
        layer = layers.LSTM(1, unroll=unroll, return_sequences=True, **ONES)
        output = layer(X, mask=mask, initial_state=state)
        first = 0.5 if config.backend() in ("jax", "numpy") else 0
        self.assertAllClose(output[0, 0], [first])
