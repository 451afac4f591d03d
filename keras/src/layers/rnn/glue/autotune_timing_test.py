from unittest import mock

import numpy as np

from keras.src import activations
from keras.src import ops
from keras.src import testing
from keras.src.backend.common.recurrent.rnn_call import RNNCall
from keras.src.backend.common.recurrent.spec import Spec
from keras.src.backend.common.recurrent.tuner import Tuner
from keras.src.layers.rnn.glue import autotune_timing

SETTINGS = RNNCall(
    Spec("gru", "float32", 1, activations.tanh, activations.sigmoid)
)


class EagerTuner(Tuner):
    def prepare(self, run, call, training):
        return lambda: [run(call)]


def right(call):
    return ops.matmul(call.inputs, call.kernel)


def broken(call):
    raise RuntimeError("no memory")


class MeasureTest(testing.TestCase):
    def test_only_candidates_that_agree_with_the_loop_can_win(self):
        call = autotune_timing.synthetic_call(SETTINGS, (32, 64, 3), 5, True)
        self.assertEqual(tuple(call.bias.shape), (2, 15))
        mask = self.convert_to_numpy(call.mask)
        self.assertAllClose(np.mean(mask), 0.25, atol=0.03)
        self.assertTrue(mask[0].all())
        candidates = {
            "wrong": lambda c: -right(c),
            "broken": broken,
            "ok": right,
        }
        tuning = autotune_timing.measure(
            EagerTuner(), candidates, right, call, training=False
        )
        self.assertEqual((tuning.winner, *tuning.timings_ms), ("ok", "ok"))
        self.assertIn("no memory", tuning.dropped["broken"])
        self.assertIn("differ", tuning.dropped["wrong"])

    def test_a_candidate_that_compiles_past_the_limit_can_still_win(self):
        clock = mock.Mock(return_value=0.0)
        costs = {"loop": [], "compiled": [2 * autotune_timing.TIME_LIMIT]}

        def taking(name, seconds):
            def run(call):
                first = costs[name]
                clock.return_value += first.pop() if first else seconds
                return right(call)

            return run

        call = autotune_timing.synthetic_call(SETTINGS, (2, 2, 3), 5, False)
        runs = {"loop": taking("loop", 0.1), "compiled": taking("compiled", 0)}
        timer = mock.Mock(perf_counter=clock)
        with mock.patch.object(autotune_timing, "time", timer):
            tuning = autotune_timing.measure(
                EagerTuner(), runs, runs["loop"], call, training=False
            )
        self.assertEqual(tuning.winner, "compiled")
