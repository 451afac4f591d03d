import itertools
import warnings
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import ops
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.rnn_decision import decide

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
ARGUMENTS = [
    {},
    {"activation": "relu"},
    {"recurrent_activation": "hard_sigmoid"},
    {"recurrent_dropout": 0.5},
    {"dropout": 0.5},
    {"unroll": True},
    {"use_bias": False},
    {"go_backwards": True},
    {"dtype": "mixed_float16"},
    {"dtype": "mixed_bfloat16"},
    {"reset_after": False},
]
CALLS = [
    (X, {}),
    (X, {"training": True}),
    (X[:0], {}),
    (X, {"mask": [[1, 1, 1], [1, 1, 0]]}),
    (X, {"mask": [[0, 1, 1], [1, 0, 1]]}),
    (X, {"mask": [[0, 0, 0], [1, 1, 0]]}),
]


def cudnn_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [str(w.message) for w in caught if "cuDNN" in str(w.message)]


class SimulatedDispatchTest(GPUTestCase):
    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_no_blockers_exactly_when_the_kernel_runs(self, name, wrap):
        outcomes = set()
        # An argument may act only in training, but none depends on the input.
        cases = [*itertools.product(ARGUMENTS, CALLS[:2])]
        cases += itertools.product(ARGUMENTS[:1], CALLS[2:])
        for arguments, (x, call) in cases:
            if "reset_after" in arguments and name == "LSTM":
                continue
            if wrap and arguments.keys() & {"go_backwards", "dtype", "unroll"}:
                continue
            with self.subTest(**arguments, shape=x.shape, call=str(call)):
                outcomes.add(self.check_call(name, wrap, arguments, x, call))
        has_kernel = (config.backend(), name) != ("jax", "GRU")
        self.assertEqual(outcomes, {False, has_kernel})

    def check_call(self, name, wrap, arguments, x, call):
        def make(use_cudnn):
            # No weight decides what runs, and drawing them is slow.
            layer = getattr(layers, name)(
                2,
                kernel_initializer="zeros",
                recurrent_initializer="zeros",
                use_cudnn=use_cudnn,
                **arguments,
            )
            return layers.Bidirectional(layer) if wrap else layer

        def runs_kernel(layer):
            before = self.kernel.forward
            to_numpy(layer(x, **call))
            return self.kernel.forward > before

        if "mask" in call:
            call = {"mask": ops.convert_to_tensor(call["mask"], "bool")}
            # With a mask, JAX prefers its loop unless the layer is training.
            call["training"] = config.backend() == "jax"
        try:
            self.assertTrue(runs_kernel(make(True)))
            unblocked = True
        except CudnnUnavailableError as error:
            codes = [blocker.code for blocker in error.blockers]
            self.assertNotEmpty(codes)
            self.assertNotIn("kernel_failed", codes)
            unblocked = False
        self.assertEqual(runs_kernel(make("auto")), unblocked)
        return unblocked

    def setUp(self):
        super().setUp()
        if config.backend() == "jax":
            import jax

            # Compiling a scan for each case would take most of the time.
            self.enterContext(jax.disable_jit())

    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_kernel_matches_loop(self, name, wrap):
        self.skip_without_kernel(name)
        layer = getattr(layers, name)(
            5,
            bias_initializer="random_normal",
            return_sequences=True,
            return_state=True,
            use_cudnn=True,
        )
        self.assertKernelMatchesLoop(
            layers.Bidirectional(layer) if wrap else layer, X
        )

    @parameterized.product(
        function=("is_cudnn_available", "is_config_cudnn_compatible"),
        name=("LSTM", "GRU"),
        wrap=(False, True),
    )
    def test_the_two_functions_decide(self, function, name, wrap):
        def make(use_cudnn):
            layer = getattr(layers, name)(2, use_cudnn=use_cudnn)
            return layers.Bidirectional(layer) if wrap else layer

        with mock.patch.object(backend.rnn, function, return_value=False):
            layer = make("auto")
            to_numpy(layer(X))
            self.assertRaises(CudnnUnavailableError, make(True), X)
        self.assertEqual((layer.last_runtime, self.kernel.forward), ("loop", 0))

    def test_amd_gpu_keeps_its_kernel(self):
        if not self.simulated or config.backend() == "jax":
            self.skipTest("Simulates MIOpen on TensorFlow and torch")
        self.kernel = self.enterContext(simulated_gpu(rocm=True))
        self.assertFalse(backend.rnn.is_cudnn_available())
        self.assertKernelMatchesLoop(layers.LSTM(5), X)


@pytest.mark.gpu
class RealDispatchTest(SimulatedDispatchTest):
    simulated = False


class SimulatedLastRuntimeTest(GPUTestCase):
    def test_follows_each_call(self):
        layer = layers.LSTM(2)
        self.assertKernelMatchesLoop(layer, X)
        self.assertEqual(layer.last_runtime, "cudnn")
        layer.use_cudnn = False
        layer(X)
        self.assertEqual(layer.last_runtime, "loop")

    def test_bidirectional(self):
        layer = layers.Bidirectional(layers.LSTM(2))
        self.assertKernelMatchesLoop(layer, X)
        is_fused = config.backend() != "tensorflow"
        self.assertEqual(self.kernel.forward, 1 if is_fused else 2)
        for each in (layer, layer.forward_layer, layer.backward_layer):
            self.assertEqual(each.last_runtime, "cudnn")

    def test_miopen_is_not_called_cudnn(self):
        if not self.simulated:
            self.skipTest("Simulates MIOpen")
        layer = layers.LSTM(2)
        with simulated_gpu(rocm=True) as kernel:
            ops.convert_to_numpy(layer(X))
        self.assertEqual((layer.last_runtime, kernel.forward), ("fused", 1))


@pytest.mark.gpu
class RealLastRuntimeTest(SimulatedLastRuntimeTest):
    simulated = False


class SimulatedPolicyTest(GPUTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(cudnn_fallback_scope("warn"))

    def test_warns_once_per_layer_with_all_reasons(self):
        for _ in range(2):
            layer = layers.LSTM(2, "relu", unroll=True)
            (message,) = cudnn_warnings(lambda: [layer(X), layer(X)])
            self.assertRegex(message, "(?s)activation='relu'.*unroll=True")
            self.assertRegex(message, "It runs on .*loop")

    def test_quiet_cases(self):
        self.assertEmpty(cudnn_warnings(layers.LSTM(2), X))
        opted_out = layers.LSTM(2, "relu", use_cudnn=False)
        self.assertEmpty(cudnn_warnings(opted_out, X))
        with cudnn_fallback_scope("allow"):
            self.assertEmpty(cudnn_warnings(layers.LSTM(2, "relu"), X))

    @pytest.mark.skipif(config.backend() != "jax", reason="JAX lacks a GRU")
    def test_quiet_if_the_user_could_not_have_had_cudnn(self):
        self.assertEmpty(cudnn_warnings(layers.GRU(2, "relu"), X))

    def test_error_covers_the_input(self):
        layer = layers.LSTM(2)
        with cudnn_fallback_scope("error"):
            layer(X)
            with self.assertRaisesRegex(CudnnUnavailableError, "is empty"):
                layer(X[:0])

    def test_no_policy_hides_a_kernel_failure(self):
        kernel = decide(layers.LSTM(2))[1]
        is_op_error = config.backend() == "tensorflow"
        arguments = (
            (None, None, "bad driver", 13) if is_op_error else ("bad driver",)
        )
        failure = kernel.errors[0](*arguments)
        with mock.patch.object(type(kernel), "run", side_effect=failure):
            layer = layers.LSTM(2)
            with cudnn_fallback_scope("allow"):
                self.assertIn("bad driver", cudnn_warnings(layer, X)[0])
            self.assertEqual(layer.last_runtime, "loop")
            with cudnn_fallback_scope("error"):
                self.assertRaisesRegex(ValueError, "bad driver", layer, X)

    @pytest.mark.skipif(config.backend() != "torch", reason="torch only")
    def test_warning_neither_breaks_nor_recompiles_a_graph(self):
        import torch

        layer, x, graphs = layers.LSTM(2), ops.ones(X.shape), []
        layer(x)
        # torch 2.11 cannot trace `__call__` or `get_initial_state` whole.
        states = layer.get_initial_state(len(x))
        compiled = torch.compile(
            lambda x: layer.call(x, states),
            fullgraph=True,
            backend=lambda g, _: graphs.append(g) or g,
        )
        (message,) = cudnn_warnings(lambda: [compiled(x), compiled(x)])
        self.assertIn("compiling", message)
        self.assertLen(graphs, 1)
        self.assertEqual(layer.last_runtime, "loop")


@pytest.mark.gpu
class RealPolicyTest(SimulatedPolicyTest):
    simulated = False
