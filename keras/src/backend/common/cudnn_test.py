import pickle

from absl.testing import parameterized

from keras.src import activations
from keras.src import testing
from keras.src.backend.common import cudnn

MASK = cudnn.Blocker("input", "mask", "Third.", "Fix c.")
NO_GPU = cudnn.Blocker("environment", "no_gpu", "Second.", "Fix b.")


class BlockersTest(testing.TestCase):
    def test_an_argument_is_shown_with_its_fix_and_cost(self):
        (blocker,) = cudnn.config_blockers({"activation": activations.relu})
        self.assertEqual((blocker.kind, blocker.code), ("config", "activation"))
        self.assertEqual(
            cudnn.advice(blocker),
            "activation='relu': cuDNN only implements 'tanh'. "
            "Use activation='tanh'. Cost: the model needs retraining.",
        )
        self.assertEqual(cudnn.advice(NO_GPU), "Second. Fix b.")

    def test_a_namesake_is_shown_with_its_module(self):
        def tanh(x):
            return x

        (blocker,) = cudnn.config_blockers({"activation": tanh})
        self.assertStartsWith(blocker.message, f"activation='{__name__}.tanh'")

    @parameterized.parameters(
        ("torch", "gru", "float16", []),
        ("jax", None, None, []),
        ("jax", "gru", "float16", ["no_kernel"]),
        ("jax", "lstm", "float16", ["dtype"]),
        ("numpy", None, None, ["no_kernel"]),
    )
    def test_what_a_backend_lacks(self, backend, cell_type, dtype, codes):
        blockers = cudnn.kernel_blockers(backend, cell_type, dtype)
        self.assertEqual([blocker.code for blocker in blockers], codes)


class ErrorTest(testing.TestCase):
    def test_gives_each_reason_once_under_its_kind(self):
        error = cudnn.required_error("Layer 'x'", [MASK, NO_GPU] * 2)
        self.assertEqual(error.blockers, [MASK, NO_GPU])
        self.assertEqual(
            str(error).splitlines(),
            [
                "Layer 'x' has use_cudnn=True, but cuDNN cannot be used, for 2 "
                "reasons.",
                "Environment:",
                "  - Second. Fix b.",
                "This call's input:",
                "  - Third. Fix c.",
                "Pass use_cudnn='auto' to fall back to a slower "
                "implementation.",
            ],
        )

    def test_another_vendors_kernel_is_not_called_slower(self):
        blockers = [cudnn.foreign_gpu_blocker("JAX", is_rocm=True)]
        message = str(cudnn.required_error("Layer 'x'", blockers))
        self.assertIn("use_cudnn='auto' accepts other GPU kernels", message)
        self.assertNotIn("slower", message)

    def test_pickle(self):
        error = cudnn.required_error("Layer 'x'", [MASK])
        copy = pickle.loads(pickle.dumps(error))
        self.assertIsInstance(copy, NotImplementedError)
        self.assertIsInstance(copy, ValueError)
        self.assertEqual((str(copy), copy.blockers), (str(error), [MASK]))
