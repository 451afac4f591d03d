import contextlib
import gc
import importlib.util
import os
import weakref
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import export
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

    from keras.src.backend.tensorflow.recurrent import by_device

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TF only"
)


X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
NAMES = ("LSTM", "GRU")


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


@contextlib.contextmanager
def grappler(is_on):
    set_options = tf.config.optimizer.set_experimental_options
    set_options({"disable_meta_optimizer": not is_on})
    try:
        yield
    finally:
        set_options({"disable_meta_optimizer": False})


def op_types(graph):
    """Those of the graph itself, and not of the functions that it calls."""
    return {op.type for op in graph.get_operations()}


def batches():
    return tf.data.Dataset.from_tensors(X)


class PretendedGPUTest(testing.TestCase):
    """The real op is in the graph, and there is no GPU to run it."""

    def setUp(self):
        super().setUp()
        if backend.rnn.is_cudnn_available():
            self.skipTest("Needs a CPU")
        self.enterContext(pretended_gpu())

    @parameterized.parameters(("LSTM", True), ("GRU", False))
    def test_graph_holds_cudnn_and_runs_on_the_cpu(self, name, is_optimized):
        layer, twin = pair(name)
        x = tf.constant(X)
        function = graph(lambda x: gradient(lambda x: layer(x, mask=MASK), x))
        expected = gradient(lambda x: twin(x, mask=MASK), x)
        with tf.device("CPU:0"), grappler(is_optimized):
            self.assertAllClose(function(x), expected, atol=1e-5)
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")
        text = str(function.get_concrete_function(x).graph.as_graph_def())
        self.assertIn('op: "CudnnRNNV3"', text)
        self.assertIn('op: "CudnnRNNBackpropV3"', text)

    def test_dataset_map_runs_on_the_cpu(self):
        layer, twin = pair()
        (actual,) = batches().map(lambda x: layer(x))
        self.assertAllClose(actual, twin(X), atol=1e-5)

    def test_a_cpu_scope_keeps_the_loop_where_keras_had_no_kernel(self):
        layer, x = pair(recurrent_dropout=0.5)[0], tf.constant(X)
        with tf.device("CPU:0"):
            traced = graph(lambda x: layer(x)).get_concrete_function(x)
        self.assertNotIn("Cudnn", str(traced.graph.as_graph_def()))
        self.assertEqual(layer.last_runtime, "loop")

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

    @parameterized.parameters("module", "archive", "tflite")
    def test_a_function_that_was_traced_earlier_serves_on_the_cpu(self, way):
        (layer, twin), path = pair(), self.get_temp_dir()
        function = graph(lambda x: {"y": layer(x)})
        concrete = function.get_concrete_function(tf.constant(X))
        module = tf.Module()
        module.weights = [weight.value for weight in layer.weights]
        if way == "tflite":
            make = tf.lite.TFLiteConverter.from_concrete_functions
            actual = run_tflite(make([concrete], module).convert())
        else:
            if way == "module":
                tf.saved_model.save(module, path, signatures=concrete)
            else:
                archive = export.ExportArchive()
                archive.track(layer)
                archive.add_endpoint("serve", function)
                archive.write_out(path, verbose=False)
            loaded = tf.saved_model.load(path)
            with grappler(is_on=False):
                serve = loaded.signatures["serving_default"]
                actual = serve(tf.constant(X))["y"]
        self.assertAllClose(actual, twin(X), atol=1e-5)

    @parameterized.parameters({"recurrent_dropout": 0.5}, {"use_bias": False})
    def test_tf2onnx_converts_what_keras_traced_as_a_loop(self, **arguments):
        onnxruntime = pytest.importorskip("onnxruntime")
        tf2onnx = pytest.importorskip("tf2onnx")
        layer, twin = pair(**arguments)
        signature = [tf.TensorSpec(X.shape, name="x")]
        function = graph(lambda x: layer(x))
        proto = tf2onnx.convert.from_function(function, signature)[0]
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        self.assertAllClose(session.run(None, {"x": X})[0], twin(X), atol=1e-5)

    @parameterized.parameters(True, False)
    def test_tflite_converts_two_equal_calls(self, use_bias):
        layer = layers.Bidirectional(layers.LSTM(3, use_bias=use_bias))
        twin = twin_on_loop(layer, X.shape)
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
    """The runtime is real, and takes the CPU for the kernel's device."""

    def check(self, run, name="LSTM"):
        layer, twin = pair(name, return_sequences=True)
        x, mask = ops.array(X), ops.array(MASK)
        expected = gradient(lambda x: twin(x, mask=mask), x)
        self.assertAllSame(
            run(lambda x: layer(x, mask=mask), x), expected, 1e-4
        )
        self.assertGreater(self.kernel.forward, 0)

    @parameterized.parameters(
        ("LSTM", "inside", True),
        ("LSTM", "outside", False),
        ("GRU", "inside", False),
        ("GRU", "outside", True),
    )
    def test_both_passes_get_the_kernel(self, name, tape, is_optimized):
        self.enterContext(grappler(is_optimized))
        if tape == "inside":
            self.check(lambda f, x: graph(lambda x: gradient(f, x))(x), name)
        else:
            self.check(lambda f, x: gradient(graph(f), x), name)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    @parameterized.parameters(False, True)
    def test_a_loop_over_a_dataset_gets_the_kernel(self, is_traced_earlier):
        def run(function, x):
            step = graph(lambda x: gradient(function, x))
            if is_traced_earlier:
                step = step.get_concrete_function(x)

            @tf.function
            def epoch(total):
                for batch in batches():
                    total += step(batch)
                return total

            return epoch(tf.zeros_like(x))

        self.check(run)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    def test_dataset_map_leaves_the_device_to_the_kernel(self):
        """A branch there would pick the CPU, which the simulator hides."""

        def function(x):
            y = layer(x)
            found.update(op_types(y.graph))
            return y

        (layer, twin), found = pair(), set()
        self.assertAllSame(list(batches().map(function)), twin(X))
        self.assertNotIn("Case", found)
        self.assertEqual(
            (layer.last_runtime, self.kernel.forward), ("cudnn", 1)
        )

    def test_a_step_branches_on_nothing_but_its_device(self):
        step = graph(lambda x: gradient(layer, x))
        layer = pair()[0]
        traced = step.get_concrete_function(ops.array(X)).graph
        cases = [op for op in traced.get_operations() if op.type == "Case"]
        indices = [case.inputs[0].op.type for case in cases]
        self.assertEqual(indices, ["DeviceIndex"] * 2)
        for case in cases:
            branch = traced._get_function(case.get_attr("branches")[0].name)
            self.assertFalse(
                {"Case", "If", "DeepCopy"} & op_types(branch.graph)
            )

    def test_a_layer_that_keras_traced_as_a_loop_gets_the_kernel(self):
        (layer, twin), x = pair(use_bias=False), ops.array(X)
        traced = graph(layer).get_concrete_function(x)
        self.assertAllSame(gradient(traced, x), gradient(twin, x))
        with grappler(is_on=False):
            self.assertAllSame(graph(gradient)(layer, x), gradient(twin, x))
        self.assertEqual((self.kernel.forward, self.kernel.backward), (2, 2))

    @parameterized.parameters(second_order, vectorized)
    def test_transform_in_a_graph(self, transform):
        layer, twin = pair()
        actual = graph(lambda x: transform(layer, x))(ops.array(X))
        self.assertAllSame(actual, transform(twin, ops.array(X)), 1e-4)
        self.assertGreater(self.kernel.forward, 0)
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")

    def test_backward_pass_after_a_forward_pass_on_the_loop(self):
        (layer, twin), x = pair(), ops.array(X)
        on_loop = by_device.Branched._loop_forward
        with mock.patch.object(by_device.Branched, "forward", on_loop):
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
