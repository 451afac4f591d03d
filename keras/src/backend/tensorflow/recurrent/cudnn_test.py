from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.tensorflow_transforms import forward_mode
from keras.src.testing.tensorflow_transforms import gradient
from keras.src.testing.tensorflow_transforms import graph
from keras.src.testing.tensorflow_transforms import jacobian
from keras.src.testing.tensorflow_transforms import second_order
from keras.src.testing.tensorflow_transforms import two_backward_passes
from keras.src.testing.tensorflow_transforms import vectorized

if config.backend() == "tensorflow":
    import tensorflow as tf
    from tensorflow.core.framework import kernel_def_pb2
    from tensorflow.python.framework.ops import gradient_registry

    from keras.src.backend.tensorflow.recurrent import internals

pytestmark = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TensorFlow only"
)

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
NAMES = ("LSTM", "GRU")


def pair(name="LSTM", **kwargs):
    layer = getattr(layers, name)(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


def blocker_codes(function, *args):
    try:
        function(*args)
    except CudnnUnavailableError as error:
        return [blocker.code for blocker in error.blockers]
    return []


class SimulatedCudnnTest(GPUTestCase):
    @parameterized.product(
        transform=(second_order, forward_mode, vectorized, two_backward_passes),
        name=NAMES,
    )
    def test_eager_transform(self, transform, name):
        (layer, twin), x = pair(name), ops.array(X)
        self.assertAllSame(transform(layer, x), transform(twin, x), 1e-4)
        is_on_loop = transform is forward_mode
        self.assertEqual(layer.last_runtime == "loop", is_on_loop)
        if transform is not vectorized:
            self.assertEqual(self.kernel.forward == 0, is_on_loop)

    @parameterized.parameters(*NAMES)
    def test_second_order_gradients_of_the_weights(self, name):
        def penalty_gradients(layer):
            with tf.GradientTape() as tape:
                penalty = gradient(lambda x: layer(x, mask=MASK), ops.array(X))
            return tape.gradient(penalty, layer.trainable_weights)

        self.assertAllSame(*map(penalty_gradients, pair(name)), 1e-4)
        self.assertGreater(self.kernel.backward, 0)
        with self.assertRaises(LookupError):
            gradient_registry.lookup("CudnnRNNBackpropV3")

    def test_two_backward_passes_over_a_graph(self):
        (layer, twin), x = pair(), ops.array(X)
        expected = two_backward_passes(twin, x)
        self.assertAllSame(two_backward_passes(graph(layer), x), expected)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 2))

    @parameterized.product(
        in_graph=(False, True), dtype=("float32", "mixed_bfloat16")
    )
    def test_one_backward_pass_repeats_and_copies_nothing(
        self, in_graph, dtype
    ):
        (layer, twin), x = pair(dtype=dtype), ops.array(X)
        run = graph(gradient) if in_graph else gradient
        with mock.patch.object(tf.raw_ops, "DeepCopy", None):
            actual = run(layer, x)
        tolerance = 2e-5 if dtype == "float32" else 3e-2
        self.assertAllSame(actual, gradient(twin, x), tolerance)
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    def test_two_backward_passes_in_a_graph(self):
        (layer, twin), x = pair(), ops.array(X)
        actual = graph(two_backward_passes)(layer, x)
        self.assertAllSame(actual, two_backward_passes(twin, x))
        self.assertEqual((self.kernel.forward, self.kernel.backward), (2, 2))

    @parameterized.parameters(False, True)
    def test_jacobian(self, in_graph):
        (layer, twin), x = pair(), ops.array(X)
        run = graph(jacobian) if in_graph else jacobian
        self.assertAllSame(run(layer, x), jacobian(twin, x))
        self.assertEqual(self.kernel.forward, 1)

    def test_gradient_of_a_vectorized_call(self):
        (layer, twin), x = pair(), ops.array(X)
        masks = np.stack([MASK, ~MASK])

        def gradients(each, run):
            with tf.GradientTape() as tape:
                y = run(lambda row: each(*row[:1], mask=row[1]))
            return tape.gradient(y, each.trainable_weights)

        rows = (tf.stack([x, -x]), masks)
        actual = gradients(layer, lambda f: tf.vectorized_map(f, rows))
        expected = gradients(twin, lambda f: [f(row) for row in zip(*rows)])
        self.assertAllSame(actual, expected)
        self.assertEqual(self.kernel.backward, 2)

    def test_a_masks_gradient_needs_no_op_that_leaves_the_gpu(self):
        """Under op determinism, `ScatterNd` runs on the CPU."""
        (layer, twin), x = pair(return_sequences=True), ops.array(X)
        step = graph(lambda x: gradient(lambda x: layer(x, mask=MASK), x))
        traced = step.get_concrete_function(x)
        self.assertAllSame(traced(x), gradient(lambda x: twin(x, mask=MASK), x))
        types = {op.type for op in traced.graph.get_operations()}
        # The gradient of a gather with `batch_dims` holds a `Prod`.
        self.assertFalse({"ScatterNd", "Prod"} & types)

    @parameterized.parameters(False, True)
    def test_a_batch_may_turn_out_to_be_empty(self, masked):
        def step(each, x):
            mask = tf.constant(MASK)[: tf.shape(x)[0]] if masked else None
            with tf.GradientTape() as tape:
                y = each(x, mask=mask)
            return y, tape.gradient(y, each.trainable_weights)

        layer, twin = pair(return_sequences=True)
        signature = [tf.TensorSpec((None, 4, 2))]
        traced = tf.function(lambda x: step(layer, x), signature)
        self.assertAllSame(traced(X), step(twin, X))
        y, gradients = traced(X[:0])
        self.assertEqual(y.shape, (0, 4, 3))
        self.assertAllSame(gradients, [0 * w for w in layer.get_weights()])
        self.assertEqual(self.kernel.batch_sizes, [3, 1])

    def test_forward_mode_and_graphs(self):
        (layer, twin), x = pair(), ops.array(X)
        expected = forward_mode(twin, x)
        self.assertAllSame(forward_mode(graph(layer), x), expected)
        with self.assertRaisesRegex(ValueError, "use_cudnn=False and unroll"):
            graph(lambda x: forward_mode(layer, x))(x)
        twin.unroll = True
        self.assertAllSame(graph(lambda x: forward_mode(twin, x))(x), expected)

    def test_no_integers_are_reversed(self):
        layer = pair(go_backwards=True, use_cudnn=True)[0]
        traced = graph(layer).get_concrete_function(ops.array(X), mask=MASK)
        nodes = traced.graph.get_operations()
        dtypes = [n.get_attr("T") for n in nodes if n.type == "ReverseV2"]
        self.assertEqual(dtypes, [tf.bool])

    def test_backend_function_takes_time_major_input(self):
        twin = pair("GRU", return_sequences=True)[1]
        x, mask = np.swapaxes(X, 0, 1), MASK.T
        arguments = (x, tf.zeros((3, 3)), mask, *twin.weights, tf.tanh)
        flags = (True, False, False, True)
        outputs = backend.rnn.gru(*arguments, tf.sigmoid, *flags)[1]
        self.assertAllSame(ops.swapaxes(outputs, 0, 1), twin(X, mask=MASK))
        self.assertEqual(self.kernel.forward, 1)


@pytest.mark.gpu
class RealCudnnTest(SimulatedCudnnTest):
    simulated = False


class OtherMachinesTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if backend.rnn._is_gpu_available():
            self.skipTest("Needs a CPU")

    def simulate_plug_in(self, *dtypes):
        """A GPU on a build without CUDA, with a kernel for these dtypes."""
        log = self.enterContext(simulated_gpu())
        build = {"is_cuda_build": False, "is_rocm_build": False}
        kernels = kernel_def_pb2.KernelList()
        for dtype in dtypes:
            limit = kernels.kernel.add(device_type="GPU").constraint.add()
            limit.allowed_values.list.type.append(dtype.as_datatype_enum)
        patch = mock.patch.object
        self.enterContext(patch(tf.sysconfig, "get_build_info", lambda: build))
        self.enterContext(patch(internals, "kernels_of", lambda op: kernels))
        return log

    @parameterized.parameters(*NAMES)
    def test_amd_gpu_gets_miopen(self, name):
        log = self.enterContext(simulated_gpu(rocm=True))
        (layer, twin), x = pair(name), ops.array(X)
        actual = second_order(lambda x: layer(x, mask=MASK), x)
        expected = second_order(lambda x: twin(x, mask=MASK), x)
        self.assertAllClose(actual, expected, atol=1e-4)
        self.assertEqual((layer.last_runtime, log.backward), ("fused", 2))
        strict = pair(name, use_cudnn=True)[0]
        self.assertEqual(blocker_codes(strict, X), ["amd_gpu"])

    @parameterized.parameters(
        (["float32"], {}, "fused"),
        (["float32"], {"activation": "relu"}, "loop"),
        (["float32"], {"recurrent_dropout": 0.5, "seed": 1}, "loop"),
        (["float16"], {}, "loop"),
        ([], {}, "loop"),
    )
    def test_plug_in_gpu(self, dtypes, arguments, runtime):
        log = self.simulate_plug_in(*map(tf.as_dtype, dtypes))
        layer, twin = pair(**arguments)
        actual, expected = layer(X, training=True), twin(X, training=True)
        self.assertAllClose(actual, expected, atol=1e-5)
        self.assertEqual(layer.last_runtime, runtime)
        self.assertEqual(log.forward, runtime == "fused")
        self.assertEqual(
            blocker_codes(pair(use_cudnn=True)[0], X), ["not_nvidia"]
        )

    def test_kernel_failure_is_chained(self):
        self.enterContext(simulated_gpu())
        failure = tf.errors.InternalError(None, None, "no DNN support")
        with mock.patch.object(tf.raw_ops, "CudnnRNNV3", side_effect=failure):
            with self.assertRaisesRegex(ValueError, "no DNN support") as caught:
                pair(use_cudnn=True)[0](X)
            self.assertIs(caught.exception.__cause__, failure)
            layer, twin = pair()
            with self.assertWarnsRegex(UserWarning, "no DNN support"):
                self.assertAllClose(layer(X), twin(X), atol=1e-5)
