import numpy as np
import pytest

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src import saving
from keras.src import testing
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.rnn_decision import decide

X = np.array([[[1.0], [2.0], [3.0]]], "float32")
MASK = np.array([[True, True, False]])
ONES = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
NAMES = ("LSTM", "GRU")


def lstm(**kwargs):
    return layers.LSTM(1, **ONES, **kwargs)


class Checks:
    """Holds on every path, so it runs without a GPU and with one."""

    def assertValues(self, output, expected):
        output = self.convert_to_numpy(ops.cast(output, "float32"))
        self.assertAllClose(output.ravel(), expected, atol=1e-3)

    def assertMatchesLoop(self, layer, x=X, atol=1e-5, **kwargs):
        expected = twin_on_loop(layer, x.shape)(x, **kwargs)
        actual = layer(x, **kwargs)
        self.assertEqual(actual.dtype, expected.dtype)
        self.assertAllClose(actual, expected, atol=atol)

    def assertTookFastestPath(self, layer):
        pass

    def test_backward_sequence_order(self):
        layer = lstm(go_backwards=True, return_sequences=True)
        self.assertValues(layer(X), [0.704, 0.892, 0.859])
        self.assertTookFastestPath(layer)
        both = layers.Bidirectional(lstm(dropout=0.1, return_sequences=True))
        self.assertValues(both(X)[..., 1], [0.859, 0.892, 0.704])
        self.assertTookFastestPath(both)

    def test_swapped_directions(self):
        layer = layers.Bidirectional(
            lstm(go_backwards=True), backward_layer=lstm()
        )
        self.assertValues(layer(X), [0.859, 0.963])
        self.assertTookFastestPath(layer)

    def test_padding_repeats_the_last_output(self):
        layer = lstm(return_sequences=True)
        for training in (False, True):
            outputs = layer(X, mask=MASK, training=training)
            self.assertValues(outputs, [0.370, 0.817, 0.817])
        self.assertTookFastestPath(layer)

    def test_zero_output_for_a_masked_last_step(self):
        layer = lstm(zero_output_for_mask=True)
        for training in (False, True):
            self.assertValues(layer(X, mask=MASK, training=training), [0])
        self.assertTookFastestPath(layer)

    def test_dropout(self):
        x = np.random.default_rng(0).normal(size=(5, 3, 7)).astype("float32")
        for name in NAMES:
            for rate, implementation in ((0.2, 1), (1.0, 1), (1.0, 2)):
                layer, twin = (
                    getattr(layers, name)(
                        2,
                        dropout=rate,
                        implementation=implementation,
                        seed=1,
                        use_cudnn=use_cudnn,
                        **ONES,
                    )
                    for use_cudnn in ("auto", False)
                )
                expected = twin(x, training=True)
                self.assertAllClose(layer(x, training=True), expected, 1e-5)

    def test_dropout_per_gate_blocks_training_only(self):
        layer = lstm(dropout=0.2, implementation=1)
        blockers = decide(layer, training=True)[0].blockers
        self.assertIn("implementation", [blocker.code for blocker in blockers])
        self.assertValues(layer(X), [0.963])
        self.assertTookFastestPath(layer)

    def test_dtypes(self):
        for name in NAMES:
            make = getattr(layers, name)
            self.assertMatchesLoop(
                make(1, use_bias=False, dtype="mixed_float16"), atol=5e-3
            )
            self.assertMatchesLoop(
                make(1, dtype="float64"), X.astype("float64")
            )
            both = layers.Bidirectional(make(1))
            self.assertMatchesLoop(both, X.astype("int32"))

    def test_float64_bidirectional(self):
        wide = {"dtype": "float64"}
        inner = layers.LSTM(1, return_sequences=True, **wide)
        layer = layers.Bidirectional(inner, merge_mode=None, **wide)
        for actual, expected in zip(layer(X), twin_on_loop(layer, X.shape)(X)):
            self.assertEqual(actual.dtype, expected.dtype)
            self.assertAllClose(actual, expected, atol=1e-5)

    def test_half_precision_in_a_compiled_function(self):
        model = models.Sequential([lstm(dtype="mixed_float16")])
        self.assertAllClose(model.predict(X, verbose=0), [[0.963]], atol=5e-3)

    def test_replaced_cell(self):
        for name in NAMES:

            class Doubling(getattr(layers, f"{name}Cell")):
                def call(self, inputs, states, training=False):
                    output, states = super().call(inputs, states)
                    return 2 * output, states

            layer = getattr(layers, name)(1, **ONES)
            layer.cell = Doubling(1, **ONES)
            plain = getattr(layers, name)(1, **ONES)
            self.assertAllClose(layer(X), 2 * plain(X), atol=1e-5)
            layer.use_cudnn = True
            self.assertRaisesRegex(ValueError, "cell=Doubling", layer, X)

    def test_subclass_inside_bidirectional(self):
        class Negated(layers.LSTM):
            def call(self, sequences, initial_state=None):
                return -super().call(sequences, initial_state)

        with saving.CustomObjectScope({"Negated": Negated}):
            layer = layers.Bidirectional(Negated(1, **ONES))
        self.assertValues(layer(X), [-0.963, -0.859])
        self.assertTookFastestPath(layer)

    def test_activity_regularizer_inside_bidirectional(self):
        layer = layers.Bidirectional(lstm(activity_regularizer="l1"))
        layer(X)
        self.assertValues(sum(layer.losses), [0.01 * (0.963 + 0.859)])
        self.assertTookFastestPath(layer)

    def test_mask_of_other_forms(self):
        for mask in (MASK.astype("int32"), MASK[..., None]):
            self.assertValues(lstm()(X, mask=mask), [0.817])

    def test_mismatched_state_never_reaches_the_kernel(self):
        state = [ops.ones((1, 1))] * 2
        with self.assertRaisesRegex(ValueError, r"state has shape \(1, 1\)"):
            lstm(use_cudnn=True)(np.ones((2, 3, 1)), initial_state=state)

    def test_strided_state(self):
        state = ops.transpose(ops.reshape(ops.arange(6.0), (3, 2)))
        layer, x = layers.LSTM(3), np.ones((2, 3, 1), "float32")
        self.assertMatchesLoop(layer, x, initial_state=[state, state])
        self.assertTookFastestPath(layer)


class SameAnswerTest(Checks, testing.TestCase):
    """On whatever this machine has."""


class SimulatedSameAnswerTest(Checks, GPUTestCase):
    def assertTookFastestPath(self, layer):
        self.assertEqual(layer.last_runtime, "cudnn")
        self.assertGreater(self.kernel.forward, 0)

    def test_masks_of_other_forms_reach_the_kernel(self):
        for mask in (MASK.astype("int32"), MASK[..., None]):
            self.assertKernelMatchesLoop(lstm(), X, mask=mask, training=True)

    def test_dropout_reaches_the_kernel(self):
        x = np.random.default_rng(0).normal(size=(5, 3, 7)).astype("float32")
        for rate, implementation in ((0.5, 2), (1.0, 1), (1.0, 2)):
            layer = lstm(dropout=rate, implementation=implementation, seed=1)
            self.assertKernelMatchesLoop(layer, x, training=True)

    def test_miopen_gate_order(self):
        if not self.simulated:
            self.skipTest("Simulates MIOpen")
        self.kernel = self.enterContext(simulated_gpu(rocm=True))
        self.assertKernelMatchesLoop(layers.Bidirectional(layers.LSTM(3)), X)


@pytest.mark.gpu
class RealSameAnswerTest(SimulatedSameAnswerTest):
    simulated = False
