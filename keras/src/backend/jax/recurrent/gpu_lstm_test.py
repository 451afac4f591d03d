import os
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import ops
from keras.src.backend import config
from keras.src.backend.common.cudnn import CudnnUnavailableError
from keras.src.backend.common.recurrent.cudnn_fallback import (
    cudnn_fallback_scope,
)
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.subprocess_utils import run_python

if config.backend() == "jax":
    import jax

pytestmark = pytest.mark.skipif(config.backend() != "jax", reason="JAX only")

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)


def pair(**kwargs):
    layer = layers.LSTM(3, bias_initializer="random_normal", **kwargs)
    return layer, twin_on_loop(layer, X.shape)


def jitted(layer):
    return jax.jit(lambda x: layer(x, mask=MASK, training=True))


def gradient(function):
    return jax.grad(lambda x: (function(x) ** 2).sum())


TRANSFORMS = {
    "second_order": lambda f, x: gradient(gradient(f))(x),
    "forward_mode": lambda f, x: jax.jvp(f, (x,), (x,)),
    "hessian_product": lambda f, x: jax.jvp(gradient(f), (x,), (x,)),
    "jacobian": lambda f, x: jax.jacrev(f)(x),
    "checkpoint": lambda f, x: gradient(jax.checkpoint(f))(x),
}


class SimulatedPlacementTest(GPUTestCase):
    def on_the_cpu(self):
        if not self.simulated:
            return jax.default_device(jax.devices("cpu")[0])
        target = "keras.src.backend.jax.recurrent.devices.kernel_platform"
        return mock.patch(target, return_value="cuda")

    def test_gradient_uses_the_kernel(self):
        layer, twin = pair()
        self.assertAllSame(
            gradient(jitted(layer))(X), gradient(jitted(twin))(X)
        )
        self.assertEqual(layer.last_runtime, "cudnn")
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))

    def test_masked_inference_takes_the_loop_unless_cudnn_is_required(self):
        layer, twin = pair()
        with cudnn_fallback_scope("error"):
            self.assertAllSame(layer(X, mask=MASK), twin(X, mask=MASK))
            graphs = [
                str(jax.make_jaxpr(lambda x: f(x, mask=MASK))(X))
                for f in (layer, twin)
            ]
        self.assertEqual(*graphs)
        self.assertEqual((layer.last_runtime, self.kernel.forward), ("loop", 0))
        self.assertKernelMatchesLoop(pair(use_cudnn=True)[0], X, mask=MASK)

    @parameterized.parameters(*TRANSFORMS)
    def test_transform_around_jit(self, name):
        layer, twin = pair()
        run, x = TRANSFORMS[name], ops.array(X)
        self.assertAllSame(run(jitted(layer), x), run(jitted(twin), x), 1e-4)
        self.assertGreater(self.kernel.forward, 0)

    def test_vmap_takes_the_loop(self):
        layer, twin = pair()
        x = ops.stack([X, -X])
        actual = jax.vmap(gradient(jitted(layer)))(x)
        self.assertAllSame(actual, jax.vmap(gradient(jitted(twin)))(x))
        self.assertEqual(layer.last_runtime, "loop")
        strict = pair(use_cudnn=True)[0]
        for function in (jitted(strict), lambda x: strict(x)):
            with self.assertRaisesRegex(CudnnUnavailableError, "1 reason") as e:
                jax.vmap(function)(x)
            self.assertEqual(e.exception.blockers[0].code, "transform")

    def test_the_loop_has_both_directions(self):
        layer = layers.Bidirectional(
            layers.LSTM(3, return_sequences=True, return_state=True)
        )
        twin, x = twin_on_loop(layer, X.shape), ops.stack([X, -X])
        self.assertAllSame(*(jax.vmap(f.__call__)(x) for f in (layer, twin)))
        self.assertEqual(self.kernel.forward, 0)

    def test_cpu_takes_the_loop(self):
        for run in (lambda f: f(X), lambda f: gradient(jitted(f))(X)):
            layer, twin = pair()
            with self.on_the_cpu():
                self.assertAllSame(run(layer), run(twin))
                self.assertEqual(layer.last_runtime, "loop")
                with self.assertRaisesRegex(
                    CudnnUnavailableError, "(?i)'.*cpu"
                ):
                    run(pair(use_cudnn=True)[0])
        self.assertEqual(self.kernel.forward, 0)

    def test_one_trace_lowers_for_either_platform(self):
        if self.simulated:
            self.enterContext(self.on_the_cpu())
        layer = pair()[0]
        traced = jitted(layer).trace(X)
        self.assertEqual(layer.last_runtime, "cudnn_or_loop")
        for platform, runtime in (("cuda", "cudnn"), ("cpu", "loop")):
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            self.assertEqual("@cudnn_rnn" in text, platform == "cuda")
            self.assertEqual(layer.last_runtime, runtime)

    def test_inside_a_users_shard_map(self):
        if not self.simulated:
            self.skipTest("Needs two devices")
        script = """
            import jax
            import numpy as np
            from jax.sharding import PartitionSpec as P

            from keras.src import layers
            from keras.src.testing.gpu_test_case import simulated_gpu

            x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("f")
            layer = layers.LSTM(2)
            layer.build(x.shape)
            others = [v.value for v in layer.non_trainable_variables]

            def call(w, x):
                options = {"mask": x[..., 0] > -1, "training": True}
                return layer.stateless_call(w, others, x, **options)[0]

            def gradient(f):
                w = [v.value for v in layer.trainable_variables]
                return jax.jit(jax.grad(lambda w: f(w, x).sum()))(w)[0]

            expected = gradient(call)
            mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
            specs = {"in_specs": (P(), P("rows")), "out_specs": P("rows")}
            with simulated_gpu() as kernel:
                actual = gradient(jax.shard_map(call, mesh=mesh, **specs))
                np.testing.assert_allclose(actual, expected, atol=1e-5)
            print(kernel.batch_sizes)
        """
        flags = "--xla_force_host_platform_device_count=2"
        self.assertEqual(run_python(script, XLA_FLAGS=flags), "[2, 2]")

    def test_jax_export(self):
        layer, twin = pair()
        exported = jax.export.export(jitted(layer))(X)
        self.assertAllSame(exported.call(X), jitted(twin)(X))
        self.assertEqual(layer.last_runtime, "loop")

    def test_saved_model(self):
        tf = pytest.importorskip("tensorflow")
        layer, twin = pair()
        model = models.Sequential([layers.Input(batch_shape=X.shape), layer])
        path = os.path.join(self.get_temp_dir(), "model")
        model.export(path, verbose=False)
        loaded = tf.saved_model.load(path)
        self.assertAllSame(loaded.serve(X).numpy(), twin(X))
        self.assertEqual(self.kernel.forward, 0)


@pytest.mark.gpu
class RealPlacementTest(SimulatedPlacementTest):
    simulated = False
