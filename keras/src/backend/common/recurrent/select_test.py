from absl.testing import parameterized

from keras.src import testing
from keras.src.backend.common import cudnn
from keras.src.backend.common.recurrent import limits
from keras.src.backend.common.recurrent.select import Implementation
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec

SPEC = Spec("lstm", "float32", units=4, features=3, batch=2, steps=5)


class Kernel(Implementation):
    runtime = "cudnn"

    def accepts(self, spec):
        return not spec.blockers

    def is_worthwhile(self, spec):
        return spec.batch > 1


class ForLongRows(Implementation):
    def is_worthwhile(self, spec):
        return spec.steps > 9


class SelectTest(testing.TestCase):
    @parameterized.parameters(
        ({}, Kernel),
        ({"steps": 10}, ForLongRows),
        ({"batch": 1}, None),
        ({"blockers": (cudnn.MASK,)}, None),
        ({"steps": 10, "needs_cell": True}, None),
        ({"steps": 10, "requires_cudnn": True}, Kernel),
        ({"batch": 1, "requires_cudnn": True}, Kernel),
        (
            {"steps": 10, "requires_cudnn": True, "blockers": (cudnn.MASK,)},
            None,
        ),
    )
    def test_first_that_takes_the_call(self, fields, expected):
        chosen = select(SPEC._replace(**fields), (ForLongRows(), Kernel()))
        self.assertIs(chosen and type(chosen), expected)


class LimitsTest(testing.TestCase):
    @parameterized.parameters(
        ({"batch": 0}, "empty_input", ["jax", "tensorflow", "torch"]),
        ({"device": "cpu"}, "device", ["jax", "tensorflow", "torch"]),
        ({"device": "cpu", "has_gpu": False}, "device", []),
        ({"xla": True}, "xla", ["tensorflow"]),
        ({"tracing": True}, "tracing", ["jax", "torch"]),
        ({"export": "tf_saved_model"}, "export", ["jax"]),
        ({"masked": True}, "mask", []),
    )
    def test_who_refuses(self, fields, code, backends):
        for name, blockers_of in limits.BY_BACKEND.items():
            codes = [b.code for b in blockers_of(SPEC._replace(**fields))]
            self.assertEqual(codes, [code] * (name in backends))
