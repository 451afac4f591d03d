import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import testing
from keras.src.backend import config

if config.backend() == "jax":
    import jax
    from jax import numpy as jnp

    from keras.src.backend.jax.recurrent import shortcut

X = np.array([0.5, -1.0, 2.0], "float32")
TRANSFORMS = {
    "call": (lambda f: f, {"call"}),
    "gradient": (lambda f: jax.grad(f), {"forward", "backward"}),
    "forward_mode": (lambda f: jax.jacfwd(f), {"forward"}),
    "hessian": (lambda f: jax.hessian(f), {"forward"}),
    "second_gradient": (
        lambda f: jax.grad(lambda x: jax.grad(f)(x).sum()),
        {"forward", "backward"},
    ),
    "mapped": (lambda f: jax.vmap(jax.grad(f)), set()),
}


class Sine:
    """`fixed * sin(x)`. It notes each stage that it computes eagerly."""

    output_count = 1

    def __init__(self):
        self.stages = set()

    def applies(self, site, is_forward):
        return not site.is_mapped

    def reference(self, x, fixed):
        return [fixed * jnp.sin(x)]

    def forward(self, x, fixed, saves):
        if not isinstance(x, jax.core.Tracer):
            self.stages.add("forward" if saves else "call")
        return self.reference(x, fixed) + [jnp.cos(x)] * saves

    def backward(self, x, fixed, results, cotangents):
        self.stages.add("backward")
        return fixed * results[1] * cotangents[0]


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class ShortcutTest(testing.TestCase):
    @parameterized.parameters(*TRANSFORMS)
    def test_transform(self, name):
        (transform, stages), sine = TRANSFORMS[name], Sine()
        scale = jnp.int32(3)
        fast = transform(lambda x: shortcut.run(sine, x, scale)[0].sum() ** 2)
        slow = transform(lambda x: sine.reference(x, scale)[0].sum() ** 2)
        self.assertAllClose(fast(X), slow(X), atol=1e-5)
        self.assertEqual(sine.stages, stages)
        self.assertAllClose(jax.jit(fast)(X), slow(X), atol=1e-5)
