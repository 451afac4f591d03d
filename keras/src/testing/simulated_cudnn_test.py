import numpy as np
from absl.testing import parameterized

from keras.src import testing
from keras.src.testing.simulated_cudnn import GATES
from keras.src.testing.simulated_cudnn import SimulatedCudnn


def operands(mode, directions, lengths=(4, 2, 1)):
    normal = np.random.default_rng(0).normal
    size = directions * GATES[mode] * 2 * (3 + 2 + 2)
    shapes = [(3, 4, 3), (directions, 3, 2), (directions, 3, 2), (size,)]
    return [normal(size=shape) for shape in shapes], np.array(lengths)


class SimulatedCudnnTest(testing.TestCase):
    @parameterized.product(mode=list(GATES), directions=(1, 2))
    def test_backward_matches_finite_differences(self, mode, directions):
        kernel, normal = SimulatedCudnn(), np.random.default_rng(1).normal
        arrays, lengths = operands(mode, directions)
        *outputs, reserve = kernel.forward(mode, *arrays, lengths)
        seeds = [normal(size=output.shape) for output in outputs]
        gradients = kernel.backward(mode, *arrays, lengths, reserve, *seeds)
        for i, gradient in enumerate(gradients):
            step = 1e-7 * normal(size=gradient.shape)
            moved = [*arrays[:i], arrays[i] + step, *arrays[i + 1 :]]
            after = kernel.forward(mode, *moved, lengths)
            change = sum(
                np.vdot(a - b, seed)
                for a, b, seed in zip(after, outputs, seeds)
            )
            self.assertAllClose(change, np.vdot(gradient, step), atol=1e-12)

    def test_padded_steps_are_zero(self):
        arrays, lengths = operands("lstm", 2)
        y = SimulatedCudnn().forward("lstm", *arrays, lengths)[0]
        self.assertAllEqual(y.any(axis=2), np.arange(4) < lengths[:, None])

    def test_empty_row_fails(self):
        arrays, lengths = operands("gru", 1, lengths=(4, 0, 1))
        with self.assertRaisesRegex(ValueError, "BAD_PARAM"):
            SimulatedCudnn().forward("gru", *arrays, lengths)

    def test_backward_spoils_the_reserve(self):
        kernel, (arrays, lengths) = SimulatedCudnn(), operands("lstm", 1)
        *outputs, reserve = kernel.forward("lstm", *arrays, lengths)
        first, second = (
            kernel.backward("lstm", *arrays, lengths, reserve, *outputs)[3]
            for _ in range(2)
        )
        self.assertTrue(np.isfinite(first).all())
        self.assertTrue(np.isnan(second).any())

    def test_inference_gives_no_reserve(self):
        kernel, (arrays, lengths) = SimulatedCudnn(), operands("gru", 1)
        *y, reserve = kernel.forward("gru", *arrays, lengths, training=False)
        with self.assertRaisesRegex(ValueError, "training mode"):
            kernel.backward("gru", *arrays, lengths, reserve, *y)
