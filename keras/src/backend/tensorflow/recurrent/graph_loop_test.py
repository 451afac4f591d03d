import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.rnn_decision import decide
from keras.src.testing.tensorflow_transforms import forward_mode
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import graph

if config.backend() == "tensorflow":
    import tensorflow as tf

    from keras.src.backend.tensorflow.recurrent import graph_loop

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TensorFlow only"
)

X = np.random.default_rng(0).normal(size=(3, 32, 2)).astype("float32")


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


class GraphLoopTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if backend.rnn._is_gpu_available():
            self.skipTest("Needs a CPU")

    @parameterized.parameters("LSTM", "GRU", "SimpleRNN")
    def test_eager_calls_share_one_graph(self, name):
        graph_loop._traced.cache_clear()
        layer, twin = pair(name, return_sequences=True, go_backwards=True)
        for x in (X[:, :1], X[:2, :5], X[:1, :3]):
            mask = x[..., 0] > 0
            self.assertAllClose(layer(x, mask=mask), twin(x, mask=mask), 1e-5)
            for each in (layer, twin):
                each.cell.kernel.assign(each.cell.kernel * 2)
        info = graph_loop._traced.cache_info()
        self.assertEqual((info.misses, info.hits), (1, 2))

    def test_tapes_and_debugging_keep_the_eager_loop(self):
        graph_loop._traced.cache_clear()
        (layer, twin), x = pair(), tf.constant(X[:, :2])
        for transform in (gradient, forward_mode):
            self.assertAllClose(transform(layer, x), transform(twin, x), 1e-5)
        self.addCleanup(tf.config.run_functions_eagerly, False)
        tf.config.run_functions_eagerly(True)
        layer(x)
        self.assertEqual(graph_loop._traced.cache_info().misses, 0)

    def test_a_trace_keeps_the_generic_loop(self):
        layer, chosen = layers.LSTM(3), []
        graph(
            lambda x: chosen.append(decide(layer, x)[1])
        ).get_concrete_function(tf.TensorSpec(X.shape))
        self.assertEqual(chosen, [None])
