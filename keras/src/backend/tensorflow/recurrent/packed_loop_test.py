import importlib.util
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
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.tensorflow_transforms import forward_mode
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import graph
from keras.src.testing.tensorflow_transforms import second_order
from keras.src.testing.tensorflow_transforms import vectorized

if config.backend() == "tensorflow":
    import tensorflow as tf

    from keras.src.backend.tensorflow.recurrent import packed_loop

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TensorFlow only"
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 16, 2)).astype("float32")
STEP = np.arange(16)
# Right-padded, empty, left-padded, with holes, and of one step.
MASK = np.array([STEP < 5, STEP < 0, STEP > 8, STEP % 3 == 1, STEP == 15])


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


def masked(layer):
    return lambda x: layer(x, mask=tf.constant(MASK))


def results_and_gradients(layer, x, mask, states):
    with tf.GradientTape() as tape:
        tape.watch([x, states])
        results = layer(x, mask=mask, initial_state=states)
    seeds = [tf.cos(result) for result in results]
    sources = [x, states, layer.trainable_weights]
    return results, tape.gradient(list(results), sources, seeds)


class PackedLoopTest(testing.TestCase):
    """`self.rows` has the width of each step that the packed loop ran."""

    def setUp(self):
        super().setUp()
        if backend.rnn._is_gpu_available():
            self.skipTest("Needs a CPU")
        self.enterContext(autotune.forced("packed_loop"))
        self.rows, sums = [], packed_loop._Cell.sums

        def counted(cell, x, *rest):
            tf.numpy_function(lambda x: self.rows.append(len(x)), [x], [])
            return sums(cell, x, *rest)

        self.enterContext(mock.patch.object(packed_loop._Cell, "sums", counted))

    def assertAllSame(self, actual, expected):
        for a, e in zip(to_numpy(actual), to_numpy(expected), strict=True):
            self.assertAllClose(a, e, atol=2e-5, rtol=2e-5)

    @parameterized.parameters(
        ("LSTM", {"return_sequences": True}),
        ("LSTM", {"go_backwards": True, "zero_output_for_mask": True}),
        ("GRU", {"activation": "relu", "use_bias": False}),
        ("GRU", {"return_sequences": True, "go_backwards": True}),
        ("SimpleRNN", {"return_sequences": True}),
    )
    def test_one_trace_takes_any_mask(self, name, arguments):
        layer, twin = pair(name, return_state=True, **arguments)
        count = len(layer.state_size)
        actual, expected = (
            graph(results_and_gradients).get_concrete_function(
                each,
                tf.TensorSpec((None, None, 2)),
                tf.TensorSpec((None, None), "bool"),
                [tf.TensorSpec((None, 3))] * count,
            )
            for each in (layer, twin)
        )
        for mask in (MASK, np.ones((2, 3), bool), MASK[:, :1], MASK[1:2]):
            x = tf.constant(X[: len(mask), : mask.shape[1]])
            states = RNG.normal(size=(count, len(mask), 3)).astype("float32")
            tensors = (x, tf.constant(mask), tf.unstack(states))
            self.rows.clear()
            self.assertAllSame(
                actual(layer, *tensors), expected(twin, *tensors)
            )
            self.assertEqual(sum(self.rows), mask.sum())

    @parameterized.parameters("LSTM", "GRU")
    def test_large_weights_are_not_stacked(self, name):
        self.enterContext(
            mock.patch.object(packed_loop, "_WEIGHTS_PER_STEP", 0)
        )
        layer, twin = pair(
            name, return_sequences=True, zero_output_for_mask=True
        )
        poisoned = tf.where(MASK[..., None], X, np.nan)
        self.assertAllSame(graph(masked(layer))(poisoned), masked(twin)(X))
        self.assertEqual(self.rows, [4, 3, 3, 3, 3, 1, 1])

    def test_gradient_of_a_graph_traced_without_a_tape(self):
        (layer, twin), x = pair("GRU"), tf.constant(X)
        traced = graph(masked(layer)).get_concrete_function(x)
        self.assertAllSame(gradient(traced, x), gradient(masked(twin), x))
        self.assertEqual(sum(self.rows), 2 * MASK.sum())

    @parameterized.parameters("second order", "jacobian", "vectorized", "xla")
    def test_transforms_see_a_plain_loop(self, kind):
        def jacobian(function, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.jacobian(y, x)

        def under_xla(function, x):
            concrete = graph(function).get_concrete_function(x)
            return tf.function(lambda x: concrete(x), jit_compile=True)(x)

        # Tracing is slow, so the expected values come eagerly where they can.
        run, reference = {
            "second order": (graph(second_order), second_order),
            "jacobian": (graph(jacobian), graph(jacobian)),
            "vectorized": (vectorized, lambda f, x: tf.stack([f(x), f(-x)])),
            "xla": (under_xla, lambda f, x: f(x)),
        }[kind]
        (layer, twin), x = map(masked, pair("SimpleRNN")), tf.constant(X)
        self.assertAllSame(run(layer, x), reference(twin, x))
        # Only the second order leaves the forward pass to the packed loop.
        self.assertEqual(sum(self.rows), MASK.sum() * (kind == "second order"))

    def test_forward_mode_around_a_graph(self):
        layer, twin = map(masked, pair("SimpleRNN"))
        x = tf.constant(X)
        self.assertAllSame(forward_mode(graph(layer), x), forward_mode(twin, x))
        self.assertEqual(sum(self.rows), MASK.sum())

    def test_fit_of_stacked_cells_under_a_strategy(self):
        def fit(use_cudnn):
            self.enterContext(autotune.forced("packed_loop"))
            with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
                layer = layers.RNN([layers.GRUCell(3), layers.GRUCell(2)])
                layer.use_cudnn = use_cudnn
                model = models.Sequential(
                    [layers.Input((16, 2)), layers.Masking(), layer]
                )
                rng = np.random.default_rng(1)
                model.set_weights([rng.random(w.shape) for w in model.weights])
                model.compile("sgd", "mse")
            model.fit(X * MASK[..., None], X[:, 0], shuffle=False, verbose=0)
            return model.weights

        self.assertAllSame(fit("auto"), fit(False))
        self.assertEqual(sum(self.rows), 2 * MASK.sum())


class ConvertersTest(testing.TestCase):
    """A function that was traced beforehand converts as the plain loop does."""

    def traced(self, name):
        self.enterContext(autotune.forced(name))
        layer, twin = pair()
        self.x = X * MASK[..., None]
        model = models.Sequential([layers.Masking(), layer])
        expected = models.Sequential([layers.Masking(), twin])(self.x)
        function = graph(lambda x: model(x))
        self.assertAllClose(function(self.x), expected, atol=1e-5)
        concrete = function.get_concrete_function(self.x)
        self.assertIn("api_implements", str(concrete.graph.as_graph_def()))
        return model, function, expected

    @parameterized.parameters("packed_loop", "xla_loop")
    def test_tflite_with_built_in_ops(self, name):
        _, function, expected = self.traced(name)
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [function.get_concrete_function(self.x)]
        )
        interpreter = tf.lite.Interpreter(model_content=converter.convert())
        interpreter.allocate_tensors()
        interpreter.set_tensor(
            interpreter.get_input_details()[0]["index"], self.x
        )
        interpreter.invoke()
        output = interpreter.get_output_details()[0]["index"]
        self.assertAllClose(interpreter.get_tensor(output), expected, atol=1e-5)

    @parameterized.parameters("packed_loop", "xla_loop")
    @pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["tf2onnx", "onnxruntime"])),
        reason="Needs tf2onnx and onnxruntime",
    )
    def test_onnx(self, name):
        import onnxruntime
        import tf2onnx

        _, function, expected = self.traced(name)
        signature = [tf.TensorSpec(self.x.shape, name="x")]
        proto = tf2onnx.convert.from_function(function, signature)[0]
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        self.assertAllClose(session.run(None, {"x": self.x})[0], expected, 1e-5)

    @parameterized.parameters("packed_loop", "xla_loop")
    def test_saved_model(self, name):
        module, path = tf.Module(), self.get_temp_dir()
        model, module.function, expected = self.traced(name)
        module.weights = [weight.value for weight in model.weights]
        tf.saved_model.save(module, path)
        loaded = tf.saved_model.load(path)
        self.assertAllClose(loaded.function(self.x), expected, atol=1e-5)
