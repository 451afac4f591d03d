import os

import pytest

from keras.src import testing
from keras.src.backend import config
from keras.src.testing.subprocess_utils import run_python

SCRIPT = """
import ctypes, os, signal
from unittest import mock
import numpy as np
import torch
import keras

torch.set_num_threads(2)
X, MASK = np.ones((1, 20, 3), "float32"), np.arange(20)[None] < 15


def in_child(function):
    if not (child := os.fork()):
        signal.alarm(20)
        function()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, function.__name__


def call_the_layer():
    for mask, expected in zip((None, MASK), answers):
        y = layer(X, mask=mask).detach()
        np.testing.assert_allclose(y, expected, atol=1e-6)


def call_the_kernel():
    for mask, expected in zip((None, MASK), answers):
        assert torch.equal(layer(X, mask=mask), expected)
        assert layer.last_runtime == "fused"


def call_on_one_thread():
    torch.set_num_threads(1)
    call_the_layer()
    assert layer.last_runtime == "fused"


with keras.device("cpu"):
    layer = keras.layers.LSTM(16)
    answers = [layer(X, mask=mask).detach() for mask in (None, MASK)]
    # An OpenMP before version 5 cannot end the threads that oneDNN started.
    with mock.patch.object(ctypes, "CDLL", return_value=None):
        in_child(call_the_layer)
        in_child(call_on_one_thread)
    if hasattr(ctypes.CDLL(None), "omp_pause_resource_all"):
        in_child(call_the_kernel)
    call_the_kernel()
print("answered")
"""


@pytest.mark.skipif(config.backend() != "torch", reason="torch only")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")
class ForkTest(testing.TestCase):
    def test_a_forked_child_answers(self):
        self.assertIn("answered", run_python(SCRIPT, OMP_WAIT_POLICY="PASSIVE"))
