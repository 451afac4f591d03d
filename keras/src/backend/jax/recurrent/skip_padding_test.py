from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing
from keras.src.backend import config
from keras.src.layers.rnn.glue import autotune
from keras.src.testing.gpu_test_case import pretended_gpu
from keras.src.testing.gpu_test_case import twin_on_loop
from keras.src.testing.rnn_decision import decide
from keras.src.testing.subprocess_utils import run_python

if config.backend() == "jax":
    import jax
    from jax import numpy as jnp

    from keras.src.backend.jax.recurrent import lanes
    from keras.src.backend.jax.recurrent import skip_padding

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(9, 7, 2)).astype("float32")
PADDED = np.arange(7) < np.array([2, 7, 0, 3, 1, 5, 1, 2, 4])[:, None]
MASKS = [PADDED, PADDED[:, ::-1], X[..., 0] > 0.3, X[..., 0] > -1]
MASKS += [PADDED | True, PADDED & False]
LAYERS = {
    "lstm": lambda **k: layers.LSTM(3, return_sequences=True, **k),
    "last_only": lambda **k: layers.LSTM(3, use_bias=False, **k),
    "dropout": lambda **k: layers.LSTM(
        3, dropout=0.3, recurrent_dropout=0.3, seed=1, **k
    ),
    "backward_gru": lambda **k: layers.GRU(
        3,
        go_backwards=True,
        return_sequences=True,
        zero_output_for_mask=True,
        **k,
    ),
    "reset_before": lambda **k: layers.GRU(3, reset_after=False, **k),
    "simple": lambda **k: layers.SimpleRNN(3, return_sequences=True, **k),
}


def function_of(layer):
    others = [v.value for v in layer.non_trainable_variables]

    def run(weights, x, states, mask):
        options = {"initial_state": states, "mask": mask, "training": True}
        return layer.stateless_call(weights, others, x, **options)[0]

    return run


def gradient(function, argnums=(0, 1, 2)):
    def loss(*arguments):
        leaves = jax.tree.leaves(function(*arguments))
        return sum(
            jnp.sin(x + jnp.arange(x.size).reshape(x.shape)).sum()
            for x in leaves
        )

    return jax.grad(loss, argnums)


TRANSFORMS = {
    "second_order": lambda f: gradient(gradient(f, 0), 0),
    "forward_mode": lambda f: lambda w, *rest: jax.jvp(
        lambda w: f(w, *rest), [w], [w]
    ),
    "vmap": lambda f: lambda w, x, *rest: jax.vmap(
        lambda x: gradient(f, 0)(w, x, *rest)
    )(jnp.stack([x, -x])),
    "export": lambda f: lambda *a: jax.export.export(jax.jit(f))(*a).call(*a),
}


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class SkipPaddingTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        if jax.default_backend() != "cpu" or jax.device_count() > 1:
            self.skipTest("Needs a single CPU")

    def pair(self, name):
        """The functions of a small layer and its twin, and their operands."""
        self.enterContext(autotune.forced("lanes"))
        spy = mock.patch.object(lanes, "run", wraps=lanes.run)
        self.runs = self.enterContext(spy)
        layer = LAYERS[name](return_state=True, bias_initializer="ones")
        twin = twin_on_loop(layer, X.shape)
        twin.use_cudnn = False
        weights = [v.value for v in layer.trainable_variables]
        states = [X[:, :3, i] for i in range(len(layer.state_size))]
        return function_of(layer), function_of(twin), weights, states

    def assertTreesClose(self, actual, expected):
        for a, e in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            self.assertTrue(np.isfinite(a).all())
            self.assertAllClose(a, e, atol=1e-4, rtol=1e-4)

    @parameterized.parameters(*LAYERS)
    def test_outputs_and_gradients_under_every_mask(self, name):
        *functions, weights, states = self.pair(name)
        fast, slow = (
            jax.jit(lambda *a, f=f: (f(*a), gradient(f)(*a))) for f in functions
        )
        for mask in MASKS:
            expected = slow(weights, X, states, mask)
            self.assertTreesClose(fast(weights, X, states, mask), expected)
        self.runs.assert_called()
        poisoned = np.where(PADDED[:, ::-1, None], X, np.float32("nan"))
        self.assertTreesClose(
            fast(weights, poisoned, states, PADDED[:, ::-1]),
            slow(weights, X, states, PADDED[:, ::-1]),
        )

    @parameterized.parameters(*TRANSFORMS)
    def test_transform(self, name):
        *functions, weights, states = self.pair("simple")
        self.assertTreesClose(
            *(
                jax.jit(TRANSFORMS[name](f))(weights, X, states, PADDED)
                for f in functions
            )
        )
        self.runs.assert_called()

    def test_turns_follow_the_valid_steps(self):
        plan = jax.jit(lambda mask: lanes._make_plan(mask, False)[:2])
        # 25 valid steps of 63, in 3 lanes. Without padding, a lane a row.
        self.assertAllClose(plan(PADDED), (3, 9))
        self.assertAllClose(plan(PADDED | True), (9, 7))

    def test_strict_dtype_promotion(self):
        fast, slow, weights, states = self.pair("lstm")
        with jax.numpy_dtype_promotion("strict"):
            grad = jax.grad(lambda *a: fast(*a)[0].sum())
            jax.eval_shape(grad, weights, X, states, PADDED)
        self.runs.assert_called()

    def test_is_timed_for_a_large_traced_batch_on_a_cpu(self):
        layer, answers = layers.GRU(128), []
        loop = skip_padding.SkipPadding()

        def ask(x, mask):
            spec, chosen = decide(layer, x, mask=mask)
            self.assertNotIsInstance(chosen, type(loop))
            answers.append(loop.accepts(spec) and loop.is_worthwhile(spec))

        x, mask = jnp.ones((32, 50, 8)), jnp.ones((32, 50), bool)
        jax.eval_shape(ask, x, mask)
        jax.eval_shape(ask, x[:4], mask[:4])
        ask(x, mask)
        with pretended_gpu():
            jax.make_jaxpr(lambda *a: ask(*a))(x, mask)
        self.assertEqual(answers, [True, False, False, False])

    def test_a_sharded_batch_is_not_gathered(self):
        script = """
            import jax
            import numpy as np
            from jax.sharding import PartitionSpec as P

            from keras.src import layers
            from keras.src.layers.rnn.glue import autotune

            # Of the implementations that are timed, the first wins.
            autotune._tune = lambda _, runs, *a: autotune.Tuning([*runs][0])
            autotune.enable_rnn_autotune()

            x = np.random.default_rng(0).normal(size=(32, 16, 2)).astype("f")
            layer = layers.SimpleRNN(256)
            layer.build(x.shape)
            w = [v.value for v in layer.trainable_variables]
            others = [v.value for v in layer.non_trainable_variables]
            mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
            x = jax.device_put(x, jax.NamedSharding(mesh, P("rows")))

            def call(w, x):
                return layer.stateless_call(w, others, x, mask=x[..., 0] > 1)[0]

            specs = {"in_specs": (P(), P("rows")), "out_specs": P("rows")}
            gradients = []
            for f in (call, jax.shard_map(call, mesh=mesh, **specs)):
                traced = jax.jit(jax.grad(lambda *a: f(*a).sum())).trace(w, x)
                compiled = traced.lower().compile()
                gradients.append(compiled(w, x)[1])
                print("shortcut" in str(traced.jaxpr), end=" ")
                print("all-gather" in compiled.as_text())
            np.testing.assert_allclose(*gradients, atol=1e-4)
        """
        flags = "--xla_force_host_platform_device_count=2"
        printed = run_python(script, XLA_FLAGS=flags)
        self.assertEqual(printed, "False False\nTrue False")
