import random
from unittest import mock

from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.backend.common import cudnn_rules
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import saved_architecture

STEPS = {"return_sequences": True}


def chain(*layers):
    return models.Sequential([L.Input((3, 2), 2), *layers], name="m")


def graph(body):
    return models.Model(x := L.Input((3, 2), 2), body(x), name="m")


def stack(**kwargs):
    return L.RNN([L.LSTMCell(2), L.GRUCell(2)], name="a", **kwargs)


def dropping(name, **kwargs):
    return L.LSTM(2, recurrent_dropout=0.5, name=name, **STEPS, **kwargs)


class Own(L.Wrapper):
    def call(self, x):
        return self.layer(x)


class PlanTest(testing.TestCase):
    def changes(self, model, retrain=False):
        """Also checks that the saved model gets the same plan."""
        live = Plan(architecture.from_layer(model), retrain)
        saved = Plan(saved_architecture.from_file(model.to_json()), retrain)
        self.assertEqual(saved.changes, live.changes)
        return live.changes

    def arguments(self, model):
        return [change.argument for change in self.changes(model)]

    def test_only_retraining_changes_predictions(self):
        gru = L.GRU(2, "relu", reset_after=False, unroll=True, name="a")
        unroll = ("m/a", "unroll", True, False, True)
        self.assertEqual(self.changes(chain(gru)), [unroll])
        self.assertEqual(
            self.changes(chain(gru), retrain=True),
            [
                ("m/a", "activation", "relu", "tanh", False),
                unroll,
                ("m/a", "reset_after", False, True, False),
            ],
        )

    def test_a_new_rule_needs_no_other_edit(self):
        rule = cudnn_rules.Rule(
            "unit_forget_bias", False, "", cudnn_rules.NOTHING
        )
        with mock.patch.object(cudnn_rules, "RULES", (rule,)):
            self.assertEqual(
                self.changes(chain(L.LSTM(2, name="a"))),
                [("m/a", "unit_forget_bias", True, False, True)],
            )

    @parameterized.parameters((L.LSTM, "tanh"), (L.SimpleRNN, "relu"))
    def test_an_activation_gets_its_plain_name(self, cls, name):
        self.assertEqual(
            self.changes(chain(cls(2, L.Activation(name), name="a"))),
            [("m/a", "activation", f"Activation({name})", name, True)],
        )
        costly = L.Activation(name, activity_regularizer="l2")
        self.assertEqual(self.changes(chain(cls(2, costly))), [])

    def test_dropout_that_acts_in_predict_stays(self):
        def paths(model):
            return [change.path for change in self.changes(model)]

        model = graph(lambda x: dropping("a")(x, training=True))
        self.assertEqual(paths(model), [])
        self.assertIs(self.changes(model, True)[0].keeps_predictions, False)
        # Keras hands `training=True` on to later layers, but not to earlier.
        noise = graph(lambda x: L.Dropout(0.1)(x, training=True))
        self.assertEqual(
            paths(chain(dropping("a"), noise, dropping("b"))), ["m/a"]
        )

    def test_what_is_left_alone(self):
        for layer in (
            L.LSTM(2, unroll=True, use_cudnn=False),
            Own(L.LSTM(2, unroll=True)),
            L.RNN(L.LSTMCell(2, activity_regularizer="l2"), unroll=True),
        ):
            self.assertEqual(self.changes(chain(layer), retrain=True), [])

    def test_cells_become_layers(self):
        self.assertEqual(
            self.changes(chain(stack()))[0][1:4],
            ("layer_type", "RNN(LSTMCell, GRUCell)", "LSTM then GRU"),
        )
        both = L.Bidirectional(L.RNN(L.GRUCell(2)))
        self.assertEqual(self.arguments(chain(both)), ["layer_type"] * 2)

    def test_cells_stay_where_layers_could_not_stand_for_them(self):
        for model in (
            chain(L.Masking(), stack(unroll=True)),
            chain(stack(unroll=True, stateful=True)),
            chain(stack(unroll=True, go_backwards=True)),
            graph(lambda x: stack(unroll=True)(x, mask=x[..., 0] > 0)),
            chain(L.RNN(L.GRUCell(2, dtype="mixed_float16"), unroll=True)),
            chain(L.RNN(L.GRUCell(2, trainable=False), unroll=True)),
        ):
            self.assertEqual(self.arguments(model), ["unroll"])

    @parameterized.parameters(range(8))
    def test_training_true_reaches_the_same_branches_in_a_file(self, seed):
        rng, tensors = random.Random(seed), [L.Input((3, 2))]
        for name in "abcde":
            x, draw = rng.choice(tensors), rng.random()
            if draw < 0.3:
                tensors.append(L.Dropout(0.1)(x, training=True))
            else:
                tensors.append(dropping(name, recurrent_initializer="zeros")(x))
        self.changes(models.Model(tensors[0], rng.sample(tensors[1:], 5)))
