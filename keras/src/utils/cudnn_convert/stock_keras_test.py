from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_convert.stock_keras import StockKeras
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import saved_architecture

STEPS = {"return_sequences": True}
OFF = {"use_cudnn": False}
BOTH = {"m/b/forward_a": OFF, "m/b/backward_a": OFF}


def slow(cls=L.LSTM, name="a", **kwargs):
    return cls(2, recurrent_dropout=0.2, name=name, **kwargs)


def both(layer):
    return L.Bidirectional(layer, name="b")


def chain(*layers):
    return models.Sequential([L.Input((3, 2)), *layers], name="m")


def stock_of(model, **kwargs):
    roots = (
        architecture.from_layer(model),
        saved_architecture.from_file(model.to_json()),
    )
    return [StockKeras(Plan(root, retrain=False), **kwargs) for root in roots]


class StockKerasTest(testing.TestCase):
    @parameterized.parameters(
        (lambda: [slow(**STEPS), slow(L.GRU, "c")], {}),
        (lambda: [slow(go_backwards=True)], {}),
        (lambda: [both(slow(**STEPS))], {}),
        (lambda: [L.Masking(), L.LSTM(2)], {}),
        (lambda: [slow(go_backwards=True, **STEPS)], {"m/a": OFF}),
        (lambda: [both(slow(dropout=0.2, **STEPS))], BOTH),
        (lambda: [both(slow(L.GRU, go_backwards=False, dropout=1))], BOTH),
        (lambda: [slow(L.GRU, dtype="mixed_bfloat16")], {"m/a": OFF}),
        (lambda: [L.Conv1D(2, 1), slow()], {"m/a": OFF}),
        (
            lambda: [L.Masking(), slow(L.GRU, **STEPS), slow(L.GRU, "c")],
            {"m/a": OFF},
        ),
        (
            lambda: [L.Masking(), L.RNN(L.GRUCell(2), unroll=True, name="a")],
            {"m/a": OFF | {"unroll": True}},
        ),
    )
    def test_layers_that_stay_on_the_loop(self, layers, expected):
        for stock in stock_of(chain(*layers())):
            found = {part.path: new for part, new in stock.arguments.items()}
            self.assertEqual(found, expected)
            named = {
                path for path, why in stock.misses() if "only on th" in why
            }
            self.assertEqual(named, expected.keys())

    def test_a_custom_layer_in_a_file_may_make_a_mask(self):
        class Own(L.Identity):
            pass

        self.assertLen(stock_of(chain(Own(), slow()))[1].arguments, 1)
        self.assertEmpty(stock_of(chain(slow(), Own()))[1].arguments)

    def test_a_model_that_never_ran_there(self):
        for stock in stock_of(chain(L.Masking(), L.GRU(2)), is_new_there=True):
            self.assertEqual(list(stock.arguments.values()), [OFF])

    @parameterized.parameters(
        (lambda: [L.Masking(), L.GRU(2, **STEPS), L.GRU(2)], True),
        (
            lambda: [
                L.Masking(),
                both(slow(**STEPS)),
                L.GlobalAveragePooling1D(),
            ],
            True,
        ),
        (lambda: [L.Masking(), L.GRU(2, **STEPS), L.Dense(1)], False),
        (lambda: [L.GRU(2, **STEPS), L.GRU(2)], False),
    )
    def test_masks_that_are_passed_on_only_here(self, layers, differs):
        with mask_propagation.scope(True):
            model = chain(*layers())
        self.assertEqual([s.differs for s in stock_of(model)], [differs] * 2)
        self.assertFalse(stock_of(chain(*layers()))[0].differs)

    @parameterized.parameters(
        (True, True), (mask_propagation.AS_KERAS_3, False)
    )
    def test_a_mask_beside_a_state(self, setting, differs):
        x, state = L.Input((3, 2)), L.Input((2,))
        with mask_propagation.scope(setting):
            y = L.GRU(2)(L.Masking()(x), initial_state=state)
        found = [s.differs for s in stock_of(models.Model([x, state], y))]
        self.assertEqual(found, [differs] * 2)

    def test_other_misses(self):
        model = chain(
            L.Masking(name="mask"),
            L.LSTM(2, use_bias=False, name="b", **STEPS),
            L.GRU(2, name="c", **STEPS),
            L.SimpleRNN(2, name="d"),
        )
        paths = [path for path, _ in stock_of(model)[0].misses()]
        self.assertEqual(paths, ["m/b", "m/c", "m/d", "m/mask"])
