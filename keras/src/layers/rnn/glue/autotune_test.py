import itertools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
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
from keras.src.backend.common.recurrent.export_scope import export_scope
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.layers.rnn.glue import autotune
from keras.src.layers.rnn.glue import autotune_timing
from keras.src.layers.rnn.glue.autotune_timing import Tuning
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.utils.cudnn_report.explain import explain_cudnn
from keras.src.utils.rng_utils import set_random_seed

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
HAS_TUNER = config.backend() in ("jax", "tensorflow", "torch")


def enable(test):
    autotune.clear_cache()
    test.addCleanup(autotune.clear_cache)
    test.enterContext(mock.patch.object(autotune, "_enabled", True))
    test.enterContext(mock.patch.object(autotune_timing, "MAX_ROUNDS", 2))
    test.enterContext(mock.patch.object(autotune_timing, "TIME_LIMIT", 600))


def tuner():
    return backend.rnn.table.tuner


def keys(is_loop):
    table = backend.rnn.table.implementations
    return [x.name for x in table if (x.runtime == "loop") == is_loop]


def tuning_of(layer):
    return explain_cudnn(layer).layers[0].tuning


class SettingTest(testing.TestCase):
    def test_switch(self):
        self.enterContext(mock.patch.object(autotune, "_enabled", False))
        autotune.enable_rnn_autotune()
        self.assertIs(autotune.is_rnn_autotune_enabled(), True)
        autotune.disable_rnn_autotune()
        layer = layers.LSTM(2)
        layer(X)
        self.assertIsNone(tuning_of(layer))

    def test_environment_variable(self):
        values = [autotune._parse_flag(v) for v in ("", "0", "1", "TRUE")]
        self.assertEqual(values, [False, False, True, True])
        with self.assertRaisesRegex(ValueError, "1, true, 0.*AUTOTUNE='on'"):
            autotune._parse_flag("on")

    @pytest.mark.skipif(HAS_TUNER, reason="Needs a backend with one loop")
    def test_nothing_to_tune(self):
        enable(self)
        layer = layers.GRU(2)
        self.assertAllClose(twin_on_loop(layer, X.shape)(X), layer(X))
        self.assertIsNone(tuning_of(layer))


@pytest.mark.skipif(not HAS_TUNER, reason="Has nothing to tune")
class CacheTest(testing.TestCase):
    """With the timing stubbed out."""

    def setUp(self):
        super().setUp()
        enable(self)
        stub = mock.patch.object(
            autotune_timing, "measure", return_value=Tuning()
        )
        self.measure = self.enterContext(stub)

    def call(self, batch=3, steps=3, units=2, **kwargs):
        layers.GRU(units)(np.ones((batch, steps, 2), "float32"), **kwargs)
        return self.measure.call_count

    def test_key(self):
        self.assertEqual(self.call(), 1)
        self.assertEqual(self.call(batch=4, steps=4), 1)
        self.assertEqual(self.call(steps=5), 2)
        self.assertEqual(self.call(units=3), 3)
        self.assertEqual(self.call(training=True), 4)
        self.assertEqual(self.call(mask=MASK[:, :3]), 5)

    def test_bounded(self):
        self.enterContext(mock.patch.object(autotune, "CACHE_SIZE", 2))
        counts = [self.call(units=units) for units in (1, 2, 1, 3, 1, 2)]
        self.assertEqual(counts, [1, 2, 2, 3, 3, 4])
        self.assertLen(autotune._cache, 2)

    def test_threads_tune_once(self):
        each = [layers.GRU(2) for _ in range(4)]
        for layer in each:
            layer.build(X.shape)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda layer: layer(X), each))
        self.measure.assert_called_once()

    def test_not_tuned(self):
        layers.GRU(2, use_cudnn=False)(X)
        layers.GRU(2, activation=lambda x: x)(X)
        with export_scope("tf_saved_model"):
            self.call()
        with mock.patch.dict(os.environ):
            self.make_deterministic()
            self.assertEqual(self.call(), 0)

    def make_deterministic(self):
        if config.backend() == "jax":
            os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"
        elif config.backend() == "torch":
            import torch

            self.addCleanup(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        else:
            from tensorflow.python.framework import config as tf_config

            self.addCleanup(tf_config.disable_op_determinism)
            tf_config.enable_op_determinism()

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="TF only")
    def test_unknown_dimensions(self):
        import tensorflow as tf

        layer = layers.GRU(2)
        layer.build((None, None, 2))
        tf.function(layer).get_concrete_function(
            tf.TensorSpec((None, None, 2)),
            mask=tf.TensorSpec((None, None), "bool"),
        )
        self.assertEqual(
            self.measure.call_args.args[3].inputs.shape, (32, 64, 2)
        )


@pytest.mark.skipif(not HAS_TUNER, reason="Has nothing to tune")
class TimingTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        enable(self)

    def test_training_is_unchanged(self):
        def train():
            set_random_seed(1)
            layer = layers.LSTM(2, dropout=0.5, stateful=True)
            model = models.Sequential(
                [layers.Input(batch_shape=X.shape), layer]
            )
            model.compile("sgd", "mse", jit_compile=config.backend() == "jax")
            model.fit(X, np.ones((3, 2)), epochs=2, shuffle=False, verbose=0)
            draws = [random.random(), np.random.rand()]
            return layer, to_numpy(model.variables) + draws

        layer, tuned = train()
        with mock.patch.object(autotune, "_enabled", False):
            plain_layer, plain = train()
        for actual, expected in zip(tuned, plain, strict=True):
            self.assertAllClose(actual, expected, atol=1e-5)
        self.assertEqual(
            layer.get_config().keys(), plain_layer.get_config().keys()
        )

        tuning = json.loads(json.dumps(explain_cudnn(layer).to_dict()))
        tuning = tuning["layers"][0]["tuning"]
        timings = tuning["timings_ms"]
        self.assertEmpty(tuning["dropped"])
        self.assertGreater(len(timings), 1)
        self.assertEqual(tuning["winner"], min(timings, key=timings.get))
        self.assertIn(f"chose {tuning['winner']}: ", str(explain_cudnn(layer)))

    def test_failing_and_wrong_candidates_are_dropped(self):
        table = backend.rnn.table
        (loop,) = (
            x for x in table.implementations if x.name == tuner().reference
        )
        broken, wrong = Implementation(), Implementation()
        broken.name, wrong.name = "broken", "wrong"
        broken.run = mock.Mock(side_effect=RuntimeError("no memory"))
        wrong.run = lambda call: loop.run(call.with_spec(go_backwards=True))
        layer = layers.GRU(2)
        expected = twin_on_loop(layer, X.shape)(X)
        rows = (*table.implementations, broken, wrong)
        with mock.patch.object(table, "implementations", rows):
            self.assertAllClose(layer(X), expected, atol=1e-5)
        dropped = tuning_of(layer)["dropped"]
        self.assertEqual(list(dropped), ["broken", "wrong"])
        self.assertIn("no memory", dropped["broken"])
        self.assertIn("dropped wrong. Its results", str(explain_cudnn(layer)))

    def test_time_limit(self):
        clock = mock.Mock(perf_counter=itertools.count(step=400).__next__)
        layer = layers.GRU(2)
        expected = twin_on_loop(layer, X.shape)(X)
        with mock.patch.object(autotune_timing, "time", clock):
            self.assertAllClose(layer(X), expected, atol=1e-5)
        tuning = tuning_of(layer)
        self.assertIsNone(tuning["winner"])
        self.assertIn("time limit", str(tuning["dropped"]))

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_inside_checkpoint_and_inference_mode(self):
        import torch
        from torch.utils.checkpoint import checkpoint

        layer, x = layers.LSTM(2), ops.array(X).requires_grad_()
        twin = twin_on_loop(layer, X.shape)
        y = checkpoint(layer, x, training=True, use_reentrant=False)
        (actual,), (expected,) = (
            torch.autograd.grad(output.sum(), x) for output in (y, twin(x))
        )
        self.assertAllClose(actual, expected, atol=1e-5)
        autotune.clear_cache()
        with torch.inference_mode():
            layer(X, training=True)
        self.assertEmpty(tuning_of(layer)["dropped"])

    @parameterized.parameters(False, True)
    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_a_candidate_may_omit_a_state_that_nobody_reads(self, training):
        layer = layers.LSTM(2)
        with backend.device("cpu"):
            expected = twin_on_loop(layer, X.shape)(X, mask=MASK)
            actual = layer(X, mask=MASK, training=training)
        self.assertAllClose(actual, expected, atol=1e-5)
        self.assertIn("staged", tuning_of(layer)["timings_ms"])

    def test_layers_with_and_without_bias_share_a_loop(self):
        for use_bias in (True, False):
            layer = layers.GRU(2, reset_after=False, use_bias=use_bias)
            expected = twin_on_loop(layer, X.shape)(X)
            with autotune.forced(keys(is_loop=True)[-1]):
                self.assertAllClose(layer(X), expected, atol=1e-5)

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="TF only")
    def test_xla_loop_has_second_order_and_dynamic_shapes(self):
        import tensorflow as tf

        def second_order(layer, x):
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = layer(x)
                first = inner.gradient(y, x)
            return outer.gradient(first, x)

        layer = layers.LSTM(2)
        expected = second_order(twin_on_loop(layer, X.shape), tf.constant(X))
        signature = [tf.TensorSpec((None, None, 2))]
        graph = tf.function(lambda x: second_order(layer, x), signature)
        with autotune.forced("xla_loop"):
            self.assertAllClose(graph(X), expected, atol=1e-5)


class SimulatedAutotuneTest(GPUTestCase):
    def setUp(self):
        super().setUp()
        enable(self)

    @parameterized.parameters("LSTM", "GRU")
    def test_every_candidate_matches_the_loop(self, name):
        layer = getattr(layers, name)(
            2, return_sequences=True, return_state=True
        )
        expected = twin_on_loop(layer, X.shape)(X, mask=MASK)
        layer(X, mask=MASK)
        tuning, loops = tuning_of(layer), keys(is_loop=True)
        self.assertEmpty(tuning["dropped"])
        has_kernel = (config.backend(), name) != ("jax", "GRU")
        self.assertEqual(bool(tuning["timings_ms"].keys() - loops), has_kernel)
        for candidate in tuning["timings_ms"]:
            before = self.kernel.forward
            with autotune.forced(candidate):
                self.assertAllSame(layer(X, mask=MASK), expected)
            is_kernel = candidate not in loops
            self.assertEqual(self.kernel.forward > before, is_kernel)
            self.assertEqual(
                layer.last_runtime, "cudnn" if is_kernel else "loop"
            )

    def test_true_binds(self):
        layer = layers.LSTM(2, use_cudnn=True)
        self.assertKernelMatchesLoop(layer, X, mask=MASK)
        timed = (tuning_of(layer) or {}).get("timings_ms", {})
        self.assertNoCommonElements(timed, keys(is_loop=True))

    def test_bidirectional_follows_the_winner(self):
        layer = layers.Bidirectional(layers.LSTM(2))
        with autotune.forced(tuner().reference):
            ops.convert_to_numpy(layer(X))
        self.assertEqual((layer.last_runtime, self.kernel.forward), ("loop", 0))
        with autotune.forced(keys(is_loop=False)[0]):
            self.assertKernelMatchesLoop(layer, X)


@pytest.mark.gpu
class RealAutotuneTest(SimulatedAutotuneTest):
    simulated = False
