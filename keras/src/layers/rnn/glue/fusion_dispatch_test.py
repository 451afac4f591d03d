from unittest import mock

import numpy as np

from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.testing.gpu_test_case import twin_on_loop

X = np.ones((2, 3, 4), "float32")


class FusionDispatchTest(testing.TestCase):
    def use_kernel(self, **run_both):
        kernel, table = Implementation(), get_table()
        kernel.runtime, kernel.errors = "cudnn", (RuntimeError,)
        kernel.is_bidirectional = True
        kernel.run, kernel.run_both = lambda call: None, mock.Mock(**run_both)
        self.enterContext(mock.patch.object(table, "implementations", [kernel]))

    def test_the_chosen_implementation_runs_both(self):
        ones = np.ones((2, 5), "float32")
        self.use_kernel(
            return_value=(ops.array(np.hstack([2 * ones, 3 * ones])), [])
        )
        layer = layers.Bidirectional(layers.GRU(5), merge_mode="mul")
        self.assertAllClose(layer(X), 6 * ones)

    def test_a_failure_is_reported_and_each_layer_runs(self):
        layer = layers.Bidirectional(layers.GRU(5))
        expected = twin_on_loop(layer, X.shape)(X)
        self.use_kernel(side_effect=RuntimeError("bad driver"))
        with self.assertWarnsRegex(UserWarning, "bad driver"):
            self.assertAllClose(layer(X), expected, atol=1e-5)
