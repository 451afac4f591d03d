from absl.testing import parameterized

from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.problem import Context
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select

SPEC = Spec("lstm", "float32", units=4, features=3, batch=2, steps=5)
MASK = cudnn.mask_blocker((2, 5))


class Kernel(Implementation):
    name = "cudnn"

    def unsupported(self, spec):
        return [MASK] if spec.masked else []


class ForLongRows(Implementation):
    name = "long"

    def is_worthwhile(self, spec):
        return spec.steps > 9


class SelectTest(testing.TestCase):
    table = (Kernel(), ForLongRows())

    def test_first_that_accepts(self):
        decision = select(SPEC, self.table)
        self.assertIs(decision.chosen, self.table[0])
        self.assertEmpty(decision.blockers)
        decision = select(SPEC._replace(masked=True, steps=10), self.table)
        self.assertIs(decision.chosen, self.table[1])
        self.assertEqual(decision.blockers, [MASK])

    def test_generic_loop_comes_last(self):
        decision = select(SPEC._replace(masked=True), self.table)
        self.assertIsNone(decision.chosen)
        self.assertEqual(decision.blockers, [MASK])

    def test_cudnn_answers_wherever_it_stands(self):
        spec, table = SPEC._replace(steps=10), self.table[::-1]
        for masked, blockers in ((False, []), (True, [MASK])):
            decision = select(spec._replace(masked=masked), table)
            self.assertEqual(decision.chosen.name, "long")
            self.assertEqual(decision.blockers, blockers)
            self.assertFalse(decision.uses_cudnn)
        self.assertTrue(select(spec, table).after_failure().uses_cudnn)

    def test_requiring_cudnn_leaves_no_other(self):
        spec = SPEC._replace(steps=10, requires_cudnn=True)
        table = self.table[::-1]
        self.assertTrue(select(spec, table).uses_cudnn)
        self.assertIsNone(select(spec, table).after_failure().chosen)
        self.assertIsNone(select(spec._replace(masked=True), table).chosen)

    def test_a_cell_that_must_be_called_rules_out_all(self):
        hook = cudnn.Blocker("config", "cell", "Hooked.", "Unhook it.")
        spec = SPEC._replace(steps=10, masked=True, needs_cell=(hook,))
        decision = select(spec, self.table)
        self.assertIsNone(decision.chosen)
        self.assertEqual(decision.blockers, [hook, MASK])


class LimitsTest(testing.TestCase):
    @parameterized.parameters(
        ({"cell_type": "gru"}, "no_kernel", ["jax"]),
        ({"dtype": "float16"}, "dtype", ["jax"]),
        ({"batch": 0}, "empty_input", ["jax", "tensorflow", "torch"]),
        ({"context": Context("cpu")}, "device", ["jax", "tensorflow", "torch"]),
        ({"context": Context("cpu", has_gpu=False)}, "device", []),
        ({"context": Context(xla=True)}, "xla", ["tensorflow"]),
        ({"context": Context(tracing=True)}, "tracing", ["jax", "torch"]),
        ({"context": Context(export="tf_saved_model")}, "export", ["jax"]),
        ({"masked": True}, "mask", []),
    )
    def test_who_refuses(self, fields, code, backends):
        for name, blockers_of in limits.BY_BACKEND.items():
            codes = [b.code for b in blockers_of(SPEC._replace(**fields))]
            self.assertEqual(codes, [code] * (name in backends))
