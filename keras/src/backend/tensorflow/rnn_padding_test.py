from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config

if config.backend() == "tensorflow":
    import tensorflow as tf

X = np.ones((2, 3, 4), "float32")
MASK = np.array([[True, True, True], [True, True, False]])


def count_steps(sequence_lengths, **_):
    """A kernel that outputs 1, 2, 3 and, like cuDNN, zeros on padding."""
    is_valid = tf.sequence_mask(sequence_lengths, 3, "float32")
    outputs = (is_valid * [1.0, 2.0, 3.0])[..., None]
    state = tf.cast(sequence_lengths, "float32")[:, None, None]
    return outputs, state, state, tf.zeros(0), tf.zeros(0, "int8")


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class PaddingTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.kernel = mock.Mock(wraps=count_steps)
        build = {"is_cuda_build": True, "is_rocm_build": False}
        for owner, name, value in (
            (backend.rnn, "_is_gpu_available", lambda: True),
            (tf.sysconfig, "get_build_info", lambda: build),
            (tf.raw_ops, "CudnnRNNV3", self.kernel),
        ):
            self.enterContext(mock.patch.object(owner, name, value))

    @parameterized.product(
        (
            {"sequences": True, "zeros": False, "expected": [1, 2, 2]},
            {"sequences": True, "zeros": True, "expected": [1, 2, 0]},
            {"sequences": False, "zeros": False, "expected": [2]},
            {"sequences": False, "zeros": True, "expected": [0]},
        ),
        cls=(layers.LSTM, layers.GRU),
    )
    def test_padded_row_follows_the_loop(self, cls, sequences, zeros, expected):
        layer = cls(1, return_sequences=sequences, zero_output_for_mask=zeros)
        outputs = np.reshape(layer(X, mask=MASK), (2, -1))
        self.assertAllClose(outputs[1], expected)
        self.assertEqual(outputs[0, -1], 3)
        self.kernel.assert_called_once()
