import gc
import importlib.util
import os
import weakref
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import pretended_gpu
from keras.src.testing.gpu_test_case import real_gpu
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import graph
from keras.src.testing.tensorflow_transforms import second_order
from keras.src.testing.tensorflow_transforms import vectorized

if config.backend() == "tensorflow":
    import tensorflow as tf

    from keras.src.backend.tensorflow.recurrent import placement

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TF only"
)


X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
NAMES = ("LSTM", "GRU")


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


class PretendedGPUTest(testing.TestCase):
    """The real op is in the graph, and there is no GPU to run it."""

    def setUp(self):
        super().setUp()
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a CPU")
        self.enterContext(pretended_gpu())

    @parameterized.parameters(*NAMES)
    def test_graph_holds_cudnn_and_runs_on_the_cpu(self, name):
        layer, twin = pair(name)
        x = tf.constant(X)
        function = graph(lambda x: gradient(lambda x: layer(x, mask=MASK), x))
        expected = gradient(lambda x: twin(x, mask=MASK), x)
        with tf.device("CPU:0"):
            self.assertAllClose(function(x), expected, atol=1e-5)
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")
        text = str(function.get_concrete_function(x).graph.as_graph_def())
        self.assertIn('op: "CudnnRNNV3"', text)
        self.assertIn('op: "CudnnRNNBackpropV3"', text)

    def test_a_traced_kernel_is_not_observed(self):
        with real_gpu() as log:
            gradient(graph(pair()[0]), tf.constant(X))
        self.assertEqual((log.forward, log.backward), (0, 0))

    def test_an_explainer_that_rewrites_gradients_raises(self):
        """As SHAP's `DeepExplainer` does, this knows only some simple ops."""
        from tensorflow.python.eager import execute

        def record(name, *arguments):
            is_known = name in ("Identity", "Pow", "Squeeze", "Sum")
            real(name if is_known else f"explained_{name}", *arguments)

        layer, real = pair()[0], execute.record_gradient
        with mock.patch.object(execute, "record_gradient", record):
            with self.assertRaisesRegex(LookupError, "explained_EnsureShape"):
                graph(lambda x: gradient(layer, x))(tf.constant(X))

    def test_signature_with_unknown_sizes(self):
        layer, twin = pair()
        signature = [tf.TensorSpec([None] * 3), tf.TensorSpec([None] * 2)]
        state = tf.ones((3, 3))
        function = tf.function(
            lambda x, s: layer(x, initial_state=[s, s]), signature
        )
        expected = twin(X, initial_state=[state, state])
        self.assertAllClose(function(X, state), expected, atol=1e-5)

    def test_cpu_scope_and_xla_get_the_loop(self):
        def on_cpu(layer):
            with tf.device("CPU:0"):
                return layer(X)

        for reason, run in (
            ("device", on_cpu),
            ("device", lambda layer: graph(lambda: on_cpu(layer))()),
            ("xla", lambda f: tf.function(f, jit_compile=True)(tf.constant(X))),
        ):
            layer, twin = pair()
            self.assertAllClose(run(layer), twin(X), atol=1e-5)
            self.assertEqual(layer.last_runtime, "loop")
            with self.assertRaises(CudnnUnavailableError) as caught:
                run(pair(use_cudnn=True)[0])
            self.assertEqual(
                [b.code for b in caught.exception.blockers], [reason]
            )

    def test_true_sees_a_cpu_scope_outside_the_graph(self):
        function = graph(pair(use_cudnn=True)[0])
        with tf.device("CPU:0"), self.assertRaises(CudnnUnavailableError) as e:
            function(X)
        self.assertEqual([b.code for b in e.exception.blockers], ["device"])

    def test_xla_compiles_a_graph_traced_without_it(self):
        layer, twin = pair()
        inner = graph(layer).get_concrete_function(tf.constant(X))
        compiled = tf.function(lambda x: inner(x), jit_compile=True)
        self.assertAllClose(compiled(tf.constant(X)), twin(X), atol=1e-5)

    def test_xla_stays_on_where_cudnn_is_not_used(self):
        off = {"use_cudnn": False}
        backward = layers.GRU(1, go_backwards=True)
        for layer, expected in (
            (layers.LSTM(1), False),
            (layers.Bidirectional(layers.GRU(1)), False),
            (layers.LSTM(1, recurrent_dropout=0.1), False),
            (layers.Bidirectional(layers.LSTM(1, **off)), True),
            (
                layers.Bidirectional(
                    layers.GRU(1, **off), backward_layer=backward
                ),
                True,
            ),
        ):
            graph(layer)(X)
            parts = layer._flatten_layers()
            self.assertIs(all(part.supports_jit for part in parts), expected)

    def export(self, name, format, **kwargs):
        layer, twin = pair(**kwargs)
        model = models.Sequential([layers.Input(batch_shape=X.shape), layer])
        model.predict(X, verbose=0)
        path = os.path.join(self.get_temp_dir(), name)
        model.export(path, format=format, verbose=False)
        return path, twin(X)

    def test_saved_model_serves_on_the_cpu_and_holds_cudnn(self):
        path, expected = self.export("model", "tf_saved_model")
        loaded = tf.saved_model.load(path)
        self.assertAllClose(loaded.serve(X), expected, atol=1e-5)
        with open(os.path.join(path, "saved_model.pb"), "rb") as file:
            self.assertIn(b"CudnnRNNV3", file.read())

    def test_tflite_converter(self):
        layer, twin = pair()
        model = models.Sequential([layers.Input(batch_shape=X.shape), layer])
        converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
        self.assertAllClose(run_tflite(converted), twin(X), atol=1e-5)

    def test_litert_has_the_ops_of_a_model_without_cudnn(self):
        def operators(**kwargs):
            with open(
                self.export("m.tflite", "litert", **kwargs)[0], "rb"
            ) as f:
                interpreter = tf.lite.Interpreter(model_content=f.read())
            return [op["op_name"] for op in interpreter._get_ops_details()]

        self.assertEqual(operators(), operators(use_cudnn=False))
        strict = models.Sequential(
            [layers.Input((4, 2)), pair(use_cudnn=True)[0]]
        )
        with self.assertRaisesRegex(CudnnUnavailableError, "litert"):
            strict.export(f"{self.get_temp_dir()}/m.tflite", format="litert")

    @pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["tf2onnx", "onnxruntime"])),
        reason="Needs tf2onnx and onnxruntime",
    )
    def test_onnx(self):
        import onnxruntime

        path, expected = self.export("model.onnx", "onnx")
        session = onnxruntime.InferenceSession(path)
        (output,) = session.run(None, {session.get_inputs()[0].name: X})
        self.assertAllClose(output, expected, atol=1e-5)


def run_tflite(content):
    interpreter = tf.lite.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


class SimulatedPlacementTest(GPUTestCase):
    """Grappler is real, and takes the CPU for the kernel's device."""

    def check(self, run, name="LSTM"):
        layer, twin = pair(name, return_sequences=True)
        x, mask = ops.array(X), ops.array(MASK)
        expected = gradient(lambda x: twin(x, mask=mask), x)
        self.assertAllSame(
            run(lambda x: layer(x, mask=mask), x), expected, 1e-4
        )
        self.assertGreater(self.kernel.forward, 0)

    @parameterized.product(name=NAMES, tape=("inside", "outside"))
    def test_both_passes_get_the_kernel(self, name, tape):
        if tape == "inside":
            self.check(lambda f, x: graph(lambda x: gradient(f, x))(x), name)
        else:
            self.check(lambda f, x: gradient(graph(f), x), name)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    @parameterized.parameters(second_order, vectorized)
    def test_transform_in_a_graph(self, transform):
        layer, twin = pair()
        actual = graph(lambda x: transform(layer, x))(ops.array(X))
        self.assertAllSame(actual, transform(twin, ops.array(X)), 1e-4)
        self.assertEqual(self.kernel.forward > 0, transform is second_order)
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")

    def test_backward_pass_after_a_forward_pass_on_the_loop(self):
        def on_loop(pairs, *tensors):
            return pairs._loop_forward(*tensors)

        (layer, twin), x = pair(), ops.array(X)
        with mock.patch.object(placement.OnlyOn, "forward", on_loop):
            self.assertAllSame(gradient(graph(layer), x), gradient(twin, x))
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    def test_a_trace_does_not_outlive_its_function(self):
        layer, x = pair()[0], ops.array(X)
        function = graph(lambda x: gradient(layer, x))
        traced = weakref.ref(function.get_concrete_function(x).graph)
        del function
        gc.collect()
        self.assertIsNone(traced())

    def test_dropout_and_state_advance_once_per_step(self):
        trained = []
        for layer in pair(stateful=True, dropout=0.5, seed=1):
            model = models.Sequential(
                [layers.Input(batch_shape=X.shape), layer]
            )
            model.compile(
                "sgd", "mse", jit_compile=False, steps_per_execution=2
            )
            x = np.tile(X, (4, 1, 1))
            model.fit(x, np.ones((12, 3)), 3, shuffle=False, verbose=0)
            trained.append(model.variables)
        self.assertAllSame(*trained)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (4, 4))

    def test_loaded_saved_model_gets_the_kernel(self):
        layer, twin = pair()
        model = models.Sequential([layers.Input((None, 2)), layer])
        path = os.path.join(self.get_temp_dir(), "model")
        model.export(path, verbose=False)
        gc.collect()  # The loaded model must not need the exported graphs.
        loaded = tf.saved_model.load(path)
        self.assertAllSame(loaded.serve(X), twin(X))
        x = ops.array(X)
        self.assertAllSame(gradient(loaded.serve, x), gradient(twin, x))
        self.assertEqual((self.kernel.forward, self.kernel.backward), (2, 1))


@pytest.mark.gpu
class RealPlacementTest(SimulatedPlacementTest):
    simulated = False
