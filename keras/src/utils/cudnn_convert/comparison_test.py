import json

import numpy as np

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.utils.cudnn_convert import comparison
from keras.src.utils.cudnn_convert.object_copy import ObjectCopier
from keras.src.utils.cudnn_convert.plan import Change
from keras.src.utils.cudnn_convert.result import Conversion

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")


class Counting(L.Layer):
    calls = 0

    def call(self, x):
        self.calls += 1
        return x


def measured(old, edit=None, sample=None):
    change = Change("m/a", "unroll", True, False, True)
    result = Conversion("m", [change], [], [], [], differs_on_stock=False)
    new = ObjectCopier(old).copy(old)
    if edit:
        edit(new)
    comparison.measure(result, old, new, sample)
    return result


def shift(model):
    model.weights[-1].assign_add(np.full(model.weights[-1].shape, 0.25))


def chain(*layers, shape=(3, 2)):
    return models.Sequential([L.Input(shape, 2), *layers])


class ComparisonTest(testing.TestCase):
    def test_same_is_taken_back_if_the_outputs_move(self):
        model = chain(L.Embedding(2, 2), L.Dense(1), shape=(None,))
        self.assertIn("same", str(measured(model)))
        result = measured(model, shift)
        self.assertNotIn("same", str(result))
        self.assertFalse(result.changes[0].keeps_predictions)
        self.assertIn("moved by 0.25", result.notes[0])
        self.assertIsNone(result.drift)

    def test_drift_is_the_largest_change_in_any_output(self):
        x = L.Input((3, 2))
        model = models.Model(x, {"a": x * 9, "b": L.Dense(2)(x)})
        result = measured(model, shift, X)
        self.assertAllClose(
            json.loads(json.dumps(result.to_dict()))["drift"], 0.25
        )
        self.assertIn("<td", result._repr_html_())

    def test_it_leaves_no_trace(self):
        gru = L.GRU(2, stateful=True, dropout=0.5, use_cudnn=True)
        model = chain(counting := Counting(), gru)
        calls, values = counting.calls, [v.numpy() for v in model.variables]
        self.assertEqual(measured(model).notes, [])
        self.assertEqual((counting.calls, gru.last_runtime), (calls, None))
        self.assertIs(gru.use_cudnn, True)
        for variable, value in zip(model.variables, values):
            self.assertAllClose(variable, value)
        self.assertAllClose(gru.states[0], np.zeros((2, 2)))

    def test_what_cannot_be_measured_is_said(self):
        def layer(function):
            return L.Lambda(function, output_shape=lambda shape: shape)

        picky = chain(layer(lambda x: ops.reshape(x, (2, 3))), shape=(None,))
        self.assertIn("Pass a sample", measured(picky).notes[0])
        result = measured(chain(layer(lambda x: x + np.random.normal())))
        self.assertIn("change from call to call", result.notes[0])

    def test_a_weight_that_is_still_the_originals_is_named(self):
        class Tied(L.Layer):
            def call(self, x):
                return x + dense.bias

        model = chain(dense := L.Dense(2, name="d"), Tied())
        self.assertRegex(measured(model).notes[0], "still reads .*d/bias")
