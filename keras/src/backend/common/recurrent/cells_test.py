import numpy as np
from absl.testing import parameterized

from keras.src import ops
from keras.src import testing
from keras.src.backend.common.recurrent.cells import CellMath
from keras.src.backend.common.recurrent.masking import MaskOps
from keras.src.backend.common.recurrent.masking import run_masked
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.testing.rnn_reference import reference_rnn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3, 2)).astype("float32")
MASK = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]], bool)


def read_steps(first, steps, index):
    table = ops.concatenate([first[:, None], steps], 1)
    return ops.take_along_axis(table, index[..., None], 1)


def run_padded(call, lengths):
    cell, states, outputs = (
        CellMath(call, ops.split, ops.concatenate),
        call.states,
        [],
    )
    for t in range(X.shape[1]):
        new = cell.step(cell.project(call.inputs[:, t]), states)
        states = [ops.where(t < lengths[:, None], *p) for p in zip(new, states)]
        outputs.append(new[0])
    return ops.stack(outputs, 1), states


class CellsAndMaskingTest(testing.TestCase):
    @parameterized.product(
        cell=(("lstm", (20,)), ("gru", (2, 15)), ("gru", (15,))),
        go_backwards=(False, True),
    )
    def test_match_the_equations(self, cell, go_backwards):
        (cell_type, bias), normal = cell, lambda *s: RNG.normal(size=s)
        weights = [normal(2, bias[-1]), normal(5, bias[-1]), normal(*bias)]
        states = [normal(4, 5) for _ in range(1 + (cell_type == "lstm"))]
        settings = {
            "reset_after": bias != (15,),
            "go_backwards": go_backwards,
            "zero_output_for_mask": False,
        }
        spec = Spec(cell_type, "float32", 5, ops.tanh, ops.sigmoid)
        spec = spec._replace(return_sequences=True, **settings)
        call = RNNCall(spec, ops.array(X), *weights, states, ops.array(MASK))
        _, outputs, final = run_masked(
            MaskOps(ops, read_steps), call.with_tensors(), run_padded
        )
        settings.update(units=5, activation="tanh", use_bias=True)
        expected = reference_rnn(settings, weights, X, MASK, states, False)
        self.assertAllClose(outputs, expected[0], atol=1e-5)
        self.assertAllClose(ops.stack(final), np.stack(expected[1]), atol=1e-5)
