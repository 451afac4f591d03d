import types
from unittest import mock

from keras.src import backend
from keras.src import ops
from keras.src import testing
from keras.src.backend.common.cudnn_kernel import CudnnKernel
from keras.src.backend.common.recurrent.adapter import get_table
from keras.src.backend.common.recurrent.problem import Spec
from keras.src.backend.common.recurrent.select import select


class AdapterTest(testing.TestCase):
    def decide(self, mask=None, **members):
        inputs, module = ops.ones((2, 3, 4)), types.SimpleNamespace(**members)
        with mock.patch.object(backend, "rnn", module):
            table = get_table(inputs, mask)
        decision = select(Spec("lstm", "float32", 5), table.implementations)
        return decision.chosen.name, [b.code for b in decision.blockers]

    def test_cudnn_ok_stands_for_the_machine(self):
        self.assertEqual(self.decide(cudnn_ok=lambda *_: True), ("cudnn", []))
        self.assertEqual(self.decide(), ("native", ["no_kernel"]))

    def test_a_kernel_may_refuse_blocked_calls(self):
        class Strict(CudnnKernel):
            def runs_despite(self, codes, inputs):
                return "mask" not in codes

        kernel = Strict(types.SimpleNamespace(cudnn_ok=lambda *_: True))
        verdict = self.decide(ops.ones((2, 3), "bool"), cudnn_kernel=kernel)
        self.assertEqual(verdict, ("loop", ["mask"]))
