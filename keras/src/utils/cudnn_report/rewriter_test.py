"""Each conversion, on random models, against the original's predictions."""

import random

import numpy as np
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src import tree
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report.explain import explain_cudnn
from keras.src.utils.cudnn_report.rewriter import Rewriter

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
PADDED = X * np.array([[1, 1, 0], [0, 1, 1]], "float32")[..., None]
FLAG = (False, True)


def randomize(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.weights])
    return model


def rewrite(model, retrain=False):
    rewriter = Rewriter(architecture.from_layer(model), {}, retrain)
    return rewriter.run(), rewriter.changes


def chain(*layers):
    first = L.Input(batch_shape=X.shape)
    return randomize(models.Sequential([first, *layers], name="m"))


def two_cells(**kwargs):
    return L.RNN([L.LSTMCell(2), L.GRUCell(2)], name="a", **kwargs)


def random_layer(rng, change):
    """Returns a layer that needs `change`, and is random in all else."""

    def of_cell():
        arguments = {"use_bias": rng.random() < 0.8}
        arguments["dropout"] = rng.choice((0, 0.3))
        if change == "recurrent_dropout" or rng.random() < 0.2:
            arguments["recurrent_dropout"] = 0.4
        if change == "implementation":
            arguments |= {"implementation": 1, "dropout": 0.3}
        return arguments

    names = "return_sequences go_backwards zero_output_for_mask unroll"
    if change != "stack":
        names += " return_state stateful"
    loop = {name: rng.choice(FLAG) for name in names.split()}
    loop["unroll"] |= change == "unroll"
    cells = [
        rng.choice((L.LSTMCell, L.GRUCell))(rng.randint(1, 3), **of_cell())
        for _ in range(rng.randint(2, 3))
    ]
    if change == "stack":
        return L.RNN(cells, **loop)
    if change == "cell":
        layer = L.RNN(cells[0], **loop)
    else:
        layer = rng.choice((L.LSTM, L.GRU))(2, **of_cell(), **loop)
    # A Bidirectional makes its layers from a config, without `implementation`.
    if change == "implementation" or loop["go_backwards"] or rng.choice(FLAG):
        return layer
    return L.Bidirectional(layer, rng.choice(("concat", "sum")))


class PropertyTest(testing.TestCase):
    @parameterized.product(
        change=(
            "unroll",
            "recurrent_dropout",
            "implementation",
            "cell",
            "stack",
        ),
        seed=(0, 1, 2, 3),
    )
    def test_predictions_stay(self, change, seed):
        rng = random.Random(f"{change}{seed}")
        x = y = L.Input(batch_shape=X.shape)
        if change != "stack" and rng.choice(FLAG):
            y = L.Masking()(y)
        model = randomize(models.Model(x, random_layer(rng, change)(y)))
        model(X)  # A stateful layer now stands in the middle of a sequence.
        new, changes = rewrite(model)

        expected = "layer_type" if change in ("cell", "stack") else change
        self.assertIn(expected, [each.argument for each in changes])
        self.assertTrue(all(each.keeps_predictions for each in changes))
        report = explain_cudnn(new, "torch")
        self.assertEqual(report.layers, report.recurrent_layers)
        report.raise_if_incompatible(strict=True)
        before, after = model(PADDED), new(PADDED)
        tree.assert_same_structure(before, after)
        for a, b in zip(tree.flatten(before), tree.flatten(after)):
            self.assertAllClose(b, a, atol=1e-5)


class RewriterTest(testing.TestCase):
    def assertRewrites(self, model, arguments, x=X):
        new, changes = rewrite(model)
        self.assertEqual([change.argument for change in changes], arguments)
        for a, b in zip(tree.flatten(model(x)), tree.flatten(new(x))):
            self.assertAllClose(b, a, atol=1e-5)
        return new

    def test_both_halves_keep_their_own_arguments(self):
        forward = L.LSTM(2, unroll=True, name="f")
        backward = L.GRU(3, recurrent_dropout=0.1, go_backwards=True, name="g")
        model = chain(L.Bidirectional(forward, backward_layer=backward))
        new = self.assertRewrites(model, ["unroll", "recurrent_dropout"])
        self.assertEqual(new.layers[0].backward_layer.name, "g")

    def test_shared_nested_and_time_distributed(self):
        shared = L.GRU(2, unroll=True, return_sequences=True)
        x = L.Input((3, 2))
        y = models.Sequential([shared])(shared(x))
        inner = L.TimeDistributed(L.RNN(L.LSTMCell(2)))
        model = randomize(models.Model(x, inner(L.Reshape((3, 2, 1))(y))))
        new = self.assertRewrites(model, ["unroll", "layer_type"])
        self.assertIs(new.layers[2].layers[0], new.layers[1])
        self.assertIsInstance(new.layers[-1].layer, L.LSTM)

    def test_states_pass_between_converted_cells(self):
        x = L.Input((3, 2))
        _, *states = L.RNN(L.LSTMCell(2), return_state=True)(x)
        y = L.RNN(L.LSTMCell(2))(x, initial_state=states)
        self.assertRewrites(randomize(models.Model(x, y)), ["layer_type"] * 2)

    def test_a_shared_cell_stays_shared(self):
        cell = L.GRUCell(2, recurrent_dropout=0.1)
        model = chain(L.RNN(cell, return_sequences=True), L.RNN(cell))
        new = self.assertRewrites(model, ["recurrent_dropout"] * 2)
        self.assertIs(new.layers[0].cell, new.layers[1].cell)
        new = self.assertRewrites(
            chain(L.RNN([cell] * 2)), ["recurrent_dropout"]
        )
        self.assertIs(*new.layers[0].cell.cells)

    def test_a_stack_stays_where_layers_could_not_stand_for_it(self):
        for model in (
            chain(L.Masking(), two_cells(unroll=True)),
            chain(two_cells(unroll=True, stateful=True)),
            models.Model(
                x := L.Input((3, 2)),
                two_cells(unroll=True)(x, mask=x[..., 0] > 0),
            ),
        ):
            new = self.assertRewrites(model, ["unroll"], PADDED)
            self.assertIs(type(new.get_layer("a")), L.RNN)

    def test_a_split_stack_takes_a_mask_from_its_caller(self):
        model = chain(two_cells(go_backwards=True))
        new, _ = rewrite(model)
        mask = L.Masking().compute_mask(PADDED)
        self.assertAllClose(new(X, mask=mask), model(X, mask=mask), atol=1e-5)
        self.assertNotAllClose(new(X, mask=mask), new(X))

    def test_other_arguments_stay(self):
        layer = L.LSTM(
            2,
            unroll=True,
            dropout=0.25,
            kernel_regularizer="l2",
            activity_regularizer="l1",
            bias_constraint="non_neg",
            seed=7,
            trainable=False,
            dtype="mixed_bfloat16",
            use_cudnn=True,
        )
        layer.build(X.shape)
        new, _ = rewrite(layer)
        self.assertEqual(
            new.get_config(), layer.get_config() | {"unroll": False}
        )
        self.assertIs(new.use_cudnn, True)
        self.assertEqual((len(new.weights), new.trainable_weights), (3, []))

    def test_retraining_starts_from_the_old_weights(self):
        model = chain(L.GRU(2, "relu", "hard_sigmoid", reset_after=False))
        self.assertRewrites(model, [])
        new, changes = rewrite(model, retrain=True)
        self.assertEqual(
            [change[1:] for change in changes],
            [
                ("activation", "relu", "tanh", False),
                ("recurrent_activation", "hard_sigmoid", "sigmoid", False),
                ("reset_after", False, True, False),
            ],
        )
        *kernels, bias = model.get_weights()
        expected = [*kernels, np.stack([bias, 0 * bias])]
        for actual, weight in zip(new.get_weights(), expected, strict=True):
            self.assertAllClose(actual, weight)

    def test_reset_after_is_exact_where_the_two_forms_agree(self):
        model = chain(L.GRU(2, reset_after=False))
        kernel, recurrent, bias = model.get_weights()
        # A diagonal matrix commutes with the reset gate.
        recurrent[:, 4:] *= np.eye(2)
        model.set_weights([kernel, recurrent, bias])
        self.assertAllClose(rewrite(model, True)[0](X), model(X), atol=1e-5)
