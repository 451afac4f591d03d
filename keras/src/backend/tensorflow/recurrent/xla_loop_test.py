from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.backend import config
from keras.src.layers.rnn.glue import autotune
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.rnn_decision import decide
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import graph

if config.backend() == "tensorflow":
    import tensorflow as tf

    from keras.src.backend.tensorflow.recurrent import xla_loop

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TensorFlow only"
)

X = np.random.default_rng(0).normal(size=(3, 32, 2)).astype("float32")


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


class XlaLoopTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if backend.rnn._is_gpu_available():
            self.skipTest("Needs a CPU")

    @parameterized.parameters(
        ((3, 32, 2), True),
        ((None, 32, 2), True),
        ((3, None, 2), False),
        ((256, 32, 2048), False),
    )
    def test_is_timed_for_small_calls_of_fixed_length(self, shape, expected):
        layer, specs = layers.LSTM(3), []
        graph(
            lambda x: specs.append(decide(layer, x)[0])
        ).get_concrete_function(tf.TensorSpec(shape))
        self.assertEqual(xla_loop.XlaLoop().is_worthwhile(*specs), expected)

    def test_xla_runs_both_passes(self):
        runs, under_xla = [], xla_loop.XlaPasses._under_xla

        def counted(*arguments):
            tf.numpy_function(lambda: runs.append(1), [], [])
            return under_xla(*arguments)

        (layer, twin), x = pair("GRU", return_sequences=True), tf.constant(X)
        self.enterContext(autotune.forced("xla_loop"))
        with mock.patch.object(xla_loop.XlaPasses, "_under_xla", counted):
            actual = graph(lambda x: gradient(layer, x))(x)
        self.assertAllClose(actual, gradient(graph(twin), x), 1e-5)
        self.assertLen(runs, 2)

    def test_equal_calls_share_one_trace(self):
        self.enterContext(autotune.forced("xla_loop"))
        layer, twin = map(layers.TimeDistributed, pair())
        x = tf.constant(np.stack([X, -X, 2 * X], 1))
        traced = graph(lambda x: layer(x)).get_concrete_function(x)
        library = traced.graph.as_graph_def().library
        compiled = [f for f in library.function if "_XlaMustCompile" in f.attr]
        self.assertLen(compiled, 1)
        self.assertAllClose(traced(x), graph(twin)(x), 1e-5)

    def test_export_has_the_plain_graph(self):
        def exported_ops():
            path = self.get_temp_dir()
            model.export(path, verbose=False)
            serve = tf.saved_model.load(path).serve.concrete_functions[0]
            library = serve.graph.as_graph_def().library
            return sorted(n.op for f in library.function for n in f.node_def)

        model = models.Sequential([layers.Input((32, 2)), pair()[0]])
        expected = exported_ops()
        with autotune.forced("xla_loop"):
            self.assertEqual(exported_ops(), expected)

    def test_tf2onnx_gets_the_last_step(self):
        onnxruntime = pytest.importorskip("onnxruntime")
        tf2onnx = pytest.importorskip("tf2onnx")
        layer, twin = pair()
        with autotune.forced("xla_loop"):
            signature = [tf.TensorSpec(X.shape, name="x")]
            function = graph(lambda x: layer(x))
            proto = tf2onnx.convert.from_function(function, signature)[0]
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        self.assertAllClose(session.run(None, {"x": X})[0], twin(X), atol=1e-5)
