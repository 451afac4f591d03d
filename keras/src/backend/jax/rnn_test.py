from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import backend
from keras.src import layers
from keras.src import testing
from keras.src.backend import config

if config.backend() == "jax":
    import jax

X = np.ones((2, 3, 4), "float32")


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class CudnnTest(testing.TestCase):
    def pretend(self, gpu=True, platform="cuda"):
        """Pretends a machine, and returns its kernel, which always fails."""
        patch = mock.patch.object
        self.enterContext(patch(backend.rnn, "_is_gpu_available", lambda: gpu))
        if platform == "rocm":
            self.enterContext(
                patch(backend.rnn.devices, "is_rocm", lambda: True)
            )
        if platform == "metal":
            self.enterContext(patch(jax, "default_backend", lambda: "METAL"))
        # Whatever calls the kernel first asks for the size of its workspace.
        target = "jaxlib.gpu_rnn.compute_rnn_workspace_reserve_space_sizes"
        failure = RuntimeError("no DNN support")
        kernel = mock.patch(target, side_effect=failure, create=True)
        return self.enterContext(kernel)

    def assertBlockedBy(self, layer, expected, **kwargs):
        with self.assertRaises(NotImplementedError) as caught:
            layer(X, **kwargs)
        self.assertEqual([b.code for b in caught.exception.blockers], expected)
        return str(caught.exception)

    @parameterized.parameters(
        (False, "cpu", "no_gpu"),
        (False, "metal", "not_nvidia"),
        (True, "rocm", "amd_gpu"),
    )
    def test_machine(self, gpu, platform, code):
        self.pretend(gpu, platform)
        self.assertIs(backend.rnn.is_cudnn_available(), False)
        (blocker,) = backend.rnn.cudnn_environment_blockers()
        self.assertEqual(blocker.code, code)

    def test_a_gru_is_not_told_to_install_cuda(self):
        self.pretend(gpu=False)
        layer, mask = layers.GRU(2, use_cudnn=True), np.ones((2, 3), bool)
        self.assertBlockedBy(layer, ["no_kernel"], mask=mask)
        self.assertBlockedBy(layers.LSTM(2, use_cudnn=True), ["no_gpu"])

    @parameterized.parameters(
        ("GRU", "float32", "no_kernel"), ("LSTM", "float16", "dtype")
    )
    def test_what_only_jax_lacks(self, name, dtype, code):
        self.pretend()
        self.assertIs(backend.rnn.is_cudnn_available(), True)
        self.assertIs(
            backend.rnn.is_cudnn_available(name.lower(), dtype), False
        )
        policy = "mixed_float16" if dtype == "float16" else dtype
        layer = getattr(layers, name)(2, dtype=policy, use_cudnn=True)
        self.assertBlockedBy(layer, [code])

    def test_jaxs_own_activations(self):
        check = backend.rnn.is_config_cudnn_compatible
        self.assertIs(check(jax.numpy.tanh, jax.nn.sigmoid, False), True)
        self.assertIs(check(jax.nn.relu, "sigmoid", False), False)

    def test_a_failure_of_the_kernel_is_quoted(self):
        self.pretend()
        layer = layers.LSTM(2, use_cudnn=True)
        message = self.assertBlockedBy(layer, ["kernel_failed"])
        self.assertIn("no DNN support", message)

    def test_error_survives_jit(self):
        layer = layers.LSTM(2, activation="relu", use_cudnn=True)
        layer.build(X.shape)
        self.pretend()
        self.assertBlockedBy(jax.jit(lambda x: layer(x)), ["activation"])
