import itertools

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import simulated_gpu
from keras.src.testing.gpu_test_case import to_numpy
from keras.src.testing.gpu_test_case import twin_on_loop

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


class SimulatedDispatchTest(GPUTestCase):
    @parameterized.product(name=("LSTM", "GRU"), wrap=(False, True))
    def test_no_blockers_exactly_when_the_kernel_runs(self, name, wrap):
        outcomes = set()
        for arguments, (x, call) in itertools.product(ARGUMENTS, CALLS):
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
            layer = getattr(layers, name)(2, use_cudnn=use_cudnn, **arguments)
            return layers.Bidirectional(layer) if wrap else layer

        def runs_kernel(layer):
            before = self.kernel.forward
            to_numpy(layer(x, **call))
            return self.kernel.forward > before

        if "mask" in call:
            call = {"mask": ops.convert_to_tensor(call["mask"], "bool")}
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

    @parameterized.parameters("LSTM", "GRU")
    def test_training_matches_loop(self, name):
        self.skip_without_kernel(name)
        layer = getattr(layers, name)(5, use_cudnn=True)
        twin = twin_on_loop(layer, X.shape)
        for each in (twin, layer):
            self.assertEqual(self.kernel.forward, 0)
            model = models.Sequential([each])
            model.compile("sgd", "mse", jit_compile=False)
            model.fit(X, np.ones((2, 5)), epochs=3, shuffle=False, verbose=0)
        self.assertAllSame(layer.weights, twin.weights)
        self.assertGreater(self.kernel.forward, 0)

    def test_amd_gpu_keeps_its_kernel(self):
        if not self.simulated or config.backend() == "jax":
            self.skipTest("Simulates MIOpen on TensorFlow and torch")
        self.kernel = self.enterContext(simulated_gpu(rocm=True))
        self.assertFalse(backend.rnn.is_cudnn_available())
        self.assertKernelMatchesLoop(layers.LSTM(5), X)


@pytest.mark.gpu
class RealDispatchTest(SimulatedDispatchTest):
    simulated = False
