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


def keep_state(input_h, **_):
    """A kernel that outputs its initial state at each step."""
    outputs = tf.repeat(input_h, 3, axis=1)
    return outputs, input_h, input_h, tf.zeros(0), tf.zeros(0, "int8")


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class Bfloat16Test(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.kernel = mock.Mock(wraps=keep_state)
        build = {"is_cuda_build": True, "is_rocm_build": False}
        for owner, name, value in (
            (backend.rnn, "_is_gpu_available", lambda: True),
            (tf.sysconfig, "get_build_info", lambda: build),
            (tf.raw_ops, "CudnnRNNV3", self.kernel),
        ):
            self.enterContext(mock.patch.object(owner, name, value))

    @parameterized.product(
        (
            {"dtype": "bfloat16", "kernel_dtype": "float32"},
            {"dtype": "float16", "kernel_dtype": "float16"},
        ),
        cls=(layers.LSTM, layers.GRU),
    )
    def test_the_op_never_gets_bfloat16(self, cls, dtype, kernel_dtype):
        self.assertDType(cls(2, dtype=f"mixed_{dtype}")(X), dtype)
        for name in ("input", "input_h", "params"):
            self.assertDType(self.kernel.call_args.kwargs[name], kernel_dtype)
