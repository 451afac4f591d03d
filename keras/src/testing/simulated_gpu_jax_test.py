import contextlib

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase

if config.backend() == "jax":
    import jax
    from jax.experimental import rnn as jax_rnn

    from keras.src.backend.jax.recurrent import internals
    from keras.src.testing import simulated_gpu_jax

# Features, units, layers, dropout and whether there are two directions.
SIZES = (2, 3, 1, 0.0, True)
LENGTHS = np.array([4, 1, 2], "int32")


def operands(state_shape=(2, 3, 3), dtype="float32"):
    count = jax_rnn.get_num_params_in_lstm(2, 3, 1, True)
    shapes = [(3, 4, 2), state_shape, state_shape, (count,)]
    random = np.random.default_rng(0)
    return [jax.numpy.array(random.normal(size=s), dtype) for s in shapes]


def kernel(x, h, c, w, lengths=LENGTHS):
    return jax_rnn.lstm(x, h, c, w, lengths, *SIZES)


def reference(x, h, c, w):
    weights = jax_rnn.unpack_lstm_weights(w, 2, 3, 1, True)
    return jax_rnn.lstm_ref(x, h, c, *weights, LENGTHS, *SIZES)


@pytest.mark.skipif(config.backend() != "jax", reason="JAX only")
class SimulatedJaxKernelTest(GPUTestCase):
    def test_matches_jaxs_reference_and_spoils_the_reserve(self):
        actual, pullback = jax.vjp(kernel, *operands())
        expected, expected_pullback = jax.vjp(reference, *operands())
        self.assertAllSame(actual, expected)
        self.assertAllSame(pullback(actual), expected_pullback(actual))
        self.assertEqual((self.kernel.forward, self.kernel.backward), (1, 1))
        self.assertTrue(np.isnan(pullback(actual)[0]).any())

    def test_the_real_gpus_counter_tells_two_calls_apart(self):
        passes = []
        count = simulated_gpu_jax._with_callback(lambda *_: passes.append(1))
        x, *rest = operands()
        with contextlib.ExitStack() as stack:
            simulated_gpu_jax._wrap_lowerings(stack, "cpu", count)
            jax.jit(lambda x, n: [kernel(y, *rest, n) for y in (x, -x)])(
                x, LENGTHS
            )
        self.assertLen(passes, 2)

    def test_has_run_when_the_call_returns(self):
        large = jax.numpy.ones((600, 600))
        run = jax.jit(lambda a, x, *rest: kernel(x + (a @ a).min(), *rest))
        for count in range(1, 4):
            run(large, *operands())
            self.assertEqual(self.kernel.forward, count)

    def test_misreads_a_layout_that_is_left_open(self):
        if not internals.has_old_lowering():
            self.skipTest("This JAX states the layouts")
        with simulated_gpu_jax.column_major_layouts():
            actual = kernel(*operands())[0]
        self.assertNotAllClose(actual, kernel(*operands())[0])

    @parameterized.parameters(
        ("BAD_PARAM", {}, [4, 0, 2]),
        ("BAD_PARAM", {"state_shape": (3, 2, 3)}, LENGTHS),
        ("float32", {"dtype": "float64"}, LENGTHS),
    )
    def test_refuses(self, message, options, lengths):
        self.addCleanup(jax.config.update, "jax_enable_x64", False)
        jax.config.update("jax_enable_x64", "dtype" in options)
        with self.assertRaisesRegex((RuntimeError, ValueError), message):
            lengths = np.array(lengths, "int32")
            jax.block_until_ready(kernel(*operands(**options), lengths))
