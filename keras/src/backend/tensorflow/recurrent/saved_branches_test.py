import os
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import jacobian
from keras.src.testing.tensorflow_transforms import vectorized

if config.backend() == "tensorflow":
    import tensorflow as tf
    from tensorflow.python.saved_model import fingerprinting_utils

    from keras.src.backend.tensorflow.recurrent import internals
    from keras.src.backend.tensorflow.recurrent import placement

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TF only"
)

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")


class SimulatedSavedBranchesTest(GPUTestCase):
    def export(self, make=layers.LSTM, **kwargs):
        """Gives the path, and an equal model that is an unrolled loop."""
        model, twin = (
            models.Sequential([layers.Input((3, 2)), make(2, **options)])
            for options in (kwargs, {**kwargs, "unroll": True})
        )
        twin.set_weights(model.get_weights())
        path = os.path.join(self.get_temp_dir(), "model")
        model.export(path, verbose=False)
        return path, twin

    @parameterized.parameters(
        (vectorized, layers.LSTM, 0), (jacobian, layers.GRU, 4)
    )
    def test_a_loaded_model_is_vectorized(self, transform, make, backward):
        (path, twin), x = self.export(make), ops.array(X)
        loaded = tf.saved_model.load(path)
        actual = transform(loaded.serve, x)
        self.assertAllSame(actual, transform(twin, x), 1e-4)
        self.assertGreater(self.kernel.forward, 0)
        self.assertEqual(self.kernel.backward, backward)

    @parameterized.parameters(True, False)
    def test_a_vectorized_model_keeps_its_gradient(self, use_bias):
        # Vectorizing drops the simulated op's own gradient, so take the loop.
        with mock.patch.object(placement, "KERNEL_DEVICE", "GPU"):
            path, twin = self.export(use_bias=use_bias)
        loaded = tf.saved_model.load(path)
        actual, expected = (
            gradient(lambda x: vectorized(function, x), ops.array(X))
            for function in (loaded.serve, twin)
        )
        self.assertAllSame(actual, expected, 1e-4)

    def test_the_fingerprint_is_that_of_the_edited_file(self):
        path, _ = self.export()
        saved = tf.saved_model.experimental.read_fingerprint(path)
        fingerprinting_utils.write_fingerprint(path)
        fresh = tf.saved_model.experimental.read_fingerprint(path)
        self.assertEqual(saved.saved_model_checksum, fresh.saved_model_checksum)

    def test_a_model_without_a_branch_is_left_alone(self):
        with mock.patch.object(internals, "write_atomically") as write:
            self.export(use_cudnn=False)
        write.assert_not_called()
