import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import real_gpu
from keras.src.testing.gpu_test_case import twin_on_loop

if config.backend() == "tensorflow":
    import tensorflow as tf

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def run_op(x, **changes):
    """The outputs of a GRU with one unit."""
    op = {
        "input_h": tf.zeros((2, 1, 1), x.dtype),
        "input_c": 0,
        "params": tf.ones([3 * (4 + 1 + 2)], x.dtype) / 4,
        "sequence_lengths": [3, 2],
        "is_training": True,
        "rnn_mode": "gru",
        "time_major": False,
    }
    return tf.raw_ops.CudnnRNNV3(input=x, **{**op, **changes})[0]


def gradients(function, x, count=1):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(x)
    return [tape.gradient(y, x) for _ in range(count)]


@pytest.mark.skipif(config.backend() != "tensorflow", reason="TensorFlow only")
class SimulatedOpsTest(GPUTestCase):
    @parameterized.parameters(layers.LSTM, layers.GRU)
    def test_layer_matches_the_loop(self, cls):
        layer = cls(3, bias_initializer="random_normal", return_sequences=True)
        self.assertKernelMatchesLoop(layer, X)
        twin, x = twin_on_loop(layer, X.shape), tf.constant(X)
        self.assertAllSame(gradients(layer, x), gradients(twin, x))
        self.assertEqual(self.kernel.backward, 1)

    @parameterized.parameters(False, True)
    def test_backward_pass_spoils_the_reserve(self, in_graph):
        function = tf.function(run_op) if in_graph else run_op
        first, second = gradients(function, tf.constant(X), count=2)
        self.assertTrue(np.isfinite(first).all())
        self.assertTrue(np.isnan(second).any())

    def test_bfloat16_has_no_reserve(self):
        (gradient,) = gradients(run_op, tf.cast(X, "bfloat16"))
        self.assertTrue(np.isnan(tf.cast(gradient, "float32")).any())

    def test_refusals(self):
        x = tf.constant(X)
        with self.assertRaisesRegex(tf.errors.OpError, "training mode"):
            gradients(lambda x: run_op(x, is_training=False), x)
        with self.assertRaisesRegex(tf.errors.OpError, "BAD_PARAM"):
            run_op(x, sequence_lengths=[3, 0])
        with self.assertRaisesRegex(tf.errors.OpError, "input_h shape"):
            run_op(x, input_h=tf.zeros((1, 2, 1)))
        with self.assertRaisesRegex(TypeError, "dtype"):
            run_op(x, input_h=tf.zeros((2, 1, 1), "float64"))
        with self.assertRaisesRegex(LookupError, "No gradient"):
            gradients(lambda x: gradients(run_op, x), x)

    def test_observer_counts_executions_and_not_traces(self):
        @tf.function(autograph=False)
        def function(x, wanted):
            return tf.cond(wanted, lambda: run_op(x), lambda: x[..., :1])

        with real_gpu() as log:
            function(X, tf.constant(False))
            self.assertEqual(log.forward, 0)
            for _ in range(2):
                function(X, tf.constant(True))
            self.assertEqual(log.batch_sizes, [2, 2])
