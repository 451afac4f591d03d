import json
import os
import random
import threading

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import optimizers
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.saving import saving_api
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils.cudnn_convert.converter import convert_to_cudnn
from keras.src.utils.cudnn_report.explain import explain_cudnn

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
PADDED = X * np.array([[1, 1, 0], [0, 1, 1]], "float32")[..., None]
FLAG = (False, True)


def randomize(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.weights])
    return model


def rewrite(model, retrain=False):
    result = convert_to_cudnn(model, retrain)
    return result.model, result.changes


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

    names = "return_sequences zero_output_for_mask unroll"
    if change != "stack":
        names += " return_state stateful go_backwards"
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


class Subclassed(models.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lstm = L.LSTM(2, unroll=True, name="in")

    def call(self, x):
        return self.lstm(x)


class OwnCell(L.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(2 * inputs, states, training)


def words(result):
    return " ".join(str(result).split())


def left(result):
    return [(entry.path, entry.code) for entry in result.remaining]


class ConvertToCudnnTest(testing.TestCase):
    def test_default_keeps_predictions_and_lists_the_rest(self):
        model = chain(L.LSTM(2, "relu", recurrent_dropout=0.2, name="a"))
        text, weights = model.to_json(), model.get_weights()
        result = convert_to_cudnn(model, sample=X)
        self.assertEqual(
            result.changes, [("m/a", "recurrent_dropout", 0.2, 0.0, True)]
        )
        self.assertEqual(left(result), [("m/a", "activation")])
        self.assertLess(result.drift, 1e-5)
        self.assertIn("further training is regularized less", words(result))
        self.assertIn("retrain=True", result.remaining[0].fix)
        self.assertIn("<td", result._repr_html_())
        data = json.loads(json.dumps(result.to_dict()))
        self.assertEqual(data["remaining"][0]["code"], "activation")

        result.model.set_weights([0 * weight for weight in weights])
        self.assertEqual(model.to_json(), text)
        self.assertAllClose(model.get_weights()[0], weights[0])
        self.assertIsNone(convert_to_cudnn(model).drift)

    def test_a_changed_layer_keeps_all_else(self):
        gru = L.GRU(2, dropout=0.5, unroll=True, reset_after=False, name="a")
        model = chain(gru)
        gru.lock, gru.cell.bias.constraint = threading.Lock(), ops.abs
        gru(X, training=True)
        result = convert_to_cudnn(model, retrain=True)
        cell = result.model.layers[0].cell
        self.assertIs(cell.bias.constraint, ops.abs)
        self.assertAllClose(
            cell.seed_generator.state, gru.cell.seed_generator.state
        )
        self.assertRegex(result.notes[0], "'a' holds a lock that cannot be")

    def test_monte_carlo_dropout_keeps_its_spread(self):
        lstm = L.LSTM(2, recurrent_dropout=0.5, unroll=True)
        model = models.Model(x := L.Input((3, 2)), lstm(x, training=True))
        result = convert_to_cudnn(randomize(model))
        self.assertEqual([c.argument for c in result.changes], ["unroll"])
        self.assertIn("Monte Carlo", result.notes[0])
        self.assertTrue(result.keeps_predictions)
        self.assertNotAllClose(result.model(X), result.model(X))

    def test_an_activation_layer_gets_its_plain_name(self):
        model = chain(L.Bidirectional(L.LSTM(2, L.Activation("tanh"))))
        result = convert_to_cudnn(model)
        self.assertTrue(result.changes and result.keeps_predictions)
        self.assertNotIn("Activation", result.model.to_json())
        self.assertEqual(result.model.layers[0].forward_layer.cell._layers, [])

    def test_a_layer_that_gains_only_here(self):
        model = chain(L.Masking(), L.LSTM(2, unroll=True, name="a"))
        result = convert_to_cudnn(model)
        self.assertRegex(result.stock_misses[0], "^a: Gains only on this")
        self.assertEqual(result.model.layers[1].use_cudnn, "auto")
        saved = json.loads(result.model.to_json())["config"]["layers"][-1]
        self.assertIs(saved["config"]["use_cudnn"], False)

    def test_the_error_points_here(self):
        with self.assertRaisesRegex(ValueError, r"convert_to_cudnn\(model\)"):
            L.LSTM(2, unroll=True, use_cudnn=True)(X)
        with self.assertRaises(ValueError) as caught:
            L.LSTM(2, use_cudnn=True)(X[:0])
        self.assertNotIn("convert_to_cudnn", str(caught.exception))

    def test_subclassed_model_is_copied_and_listed(self):
        model = Subclassed(name="m")
        model(X)
        result = convert_to_cudnn(model, sample=X)
        self.assertIsNot(result.model.lstm, model.lstm)
        self.assertEqual((result.drift, result.changes), (0, []))
        self.assertEqual(left(result), [("m/in", "unroll")])
        self.assertRegex(result.remaining[0].fix, "unroll=False.*by hand")

    def test_custom_cell_is_kept_and_listed(self):
        model = chain(L.Bidirectional(L.GRU(2, return_sequences=True)))
        model = chain(model, L.RNN(OwnCell(2), name="a"))
        result = convert_to_cudnn(model, retrain=True, sample=X)
        self.assertLess(result.drift, 1e-5)
        self.assertEqual(
            (result.changes, left(result)), ([], [("m/a", "cell")])
        )

    def test_result_saves_and_loads(self):
        model = chain(two_cells(return_sequences=True), L.GRU(2, unroll=True))
        path = os.path.join(self.get_temp_dir(), "m.keras")
        convert_to_cudnn(model).model.save(path)
        self.assertAllClose(saving_api.load_model(path)(X), model(X), atol=1e-5)

    def test_mask_propagation_spreads_to_no_other_layer(self):
        class Two(L.Layer):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)
                self.first = L.GRU(2, return_sequences=True)
                self.second = L.GRU(2)

            def call(self, x):
                return self.second(self.first(x))

        model = chain(L.GRU(2, unroll=True, return_sequences=True), Two())
        mask_propagation.remember(model.layers[1].second)
        result = convert_to_cudnn(model).model
        self.assertIsNot(result.layers[1], model.layers[1])
        values = mask_propagation.values_in(result)
        self.assertEqual(values, [False, False, True])

    def test_mask_propagation_is_carried(self):
        self.addCleanup(mask_propagation.disable_rnn_mask_propagation)
        mask_propagation.enable_rnn_mask_propagation()
        first = L.RNN(L.GRUCell(2), return_sequences=True, go_backwards=True)
        model = chain(
            L.Masking(), first, L.Bidirectional(L.GRU(2, unroll=True))
        )
        mask_propagation.disable_rnn_mask_propagation()
        result = convert_to_cudnn(model, sample=PADDED)
        self.assertLess(result.drift, 1e-5)
        self.assertEqual(explain_cudnn(result.model).lost_masks, [])
        self.assertIn("may predict otherwise on padded rows", words(result))
        self.assertNotIn("same", words(result))

    @pytest.mark.requires_trainable_backend
    def test_fine_tuning_leaves_the_original_alone(self):
        model = chain(L.GRU(2, reset_after=False))
        is_eager = config.backend() == "tensorflow"  # Its traces are slow.
        model.compile("adam", "mse", metrics=["mae"], run_eagerly=is_eager)
        model.fit(X, X[:, 0], verbose=0)
        weights = model.get_weights()
        result = convert_to_cudnn(model, retrain=True)
        self.assertIn("new optimizer", result.notes[0])
        self.assertIs(result.model.run_eagerly, is_eager)
        logs = result.model.fit(X, X[:, 0], verbose=0).history
        self.assertEqual(set(logs), {"loss", "mae"})
        self.assertNotAllClose(result.model.get_weights()[0], weights[0])
        self.assertAllClose(model.get_weights()[0], weights[0])

    def test_unbuilt_model(self):
        model = models.Sequential([L.LSTM(2, unroll=True), two_cells()])
        self.assertLen(convert_to_cudnn(model).changes, 2)
        with self.assertRaisesRegex(ValueError, "not built"):
            convert_to_cudnn(model, sample=X)
        self.assertEmpty(model.weights)

    def test_bad_arguments(self):
        with self.assertRaisesRegex(ValueError, "load_model.*'m.keras'"):
            convert_to_cudnn("m.keras")
        with self.assertRaisesRegex(ValueError, "sample="):
            convert_to_cudnn(L.LSTM(2), X)

    @pytest.mark.requires_trainable_backend
    def test_this_machines_jit_compile_is_not_saved(self):
        model = chain(L.LSTM(2, unroll=True))
        model.compile("sgd", "mse")
        new = convert_to_cudnn(model).model
        new.save(path := os.path.join(self.get_temp_dir(), "new.keras"))
        for source in (new, path):
            explain_cudnn(source, "torch").raise_if_incompatible(strict=True)
        self.assertEqual(
            saving_api.load_model(path).jit_compile, new.jit_compile
        )


class PropertyTest(testing.TestCase):
    @parameterized.product(
        change=(
            "unroll",
            "recurrent_dropout",
            "implementation",
            "cell",
            "stack",
        ),
        seed=(0, 1),
    )
    def test_predictions_and_a_training_step_stay(self, change, seed):
        rng = random.Random(f"{change}{seed}")
        x = y = L.Input(batch_shape=X.shape)
        if change != "stack" and rng.choice(FLAG):
            y = L.Masking()(y)
        model = randomize(models.Model(x, random_layer(rng, change)(y)))
        model(X)  # A stateful layer now stands in the middle of a sequence.
        if config.backend() != "numpy":
            is_eager = config.backend() == "tensorflow"  # Its traces are slow.
            optimizer = optimizers.SGD(0.1, weight_decay=0.5)
            optimizer.exclude_from_weight_decay(model.weights[:1])
            losses = ["mse"] * len(model.outputs)
            model.compile(optimizer, losses, run_eagerly=is_eager)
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

        if config.backend() == "numpy":
            return
        # Dropout is drawn differently now, so the step is taken without it.
        for each in (model, new):
            for layer in each._flatten_layers():
                if hasattr(layer, "seed_generator"):
                    layer.dropout = layer.recurrent_dropout = 0.0
        targets = [np.ones(y.shape) for y in tree.flatten(before)]
        start = model.get_weights()
        new.train_on_batch(PADDED, targets)
        tree.map_structure(self.assertAllClose, model.get_weights(), start)
        model.train_on_batch(PADDED, targets)
        self.assertNotAllClose(model.get_weights()[0], start[0])
        for a, b in zip(model.weights, new.weights, strict=True):
            self.assertAllClose(b, a, atol=1e-5)


class EditTest(testing.TestCase):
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

    def test_a_split_stack_takes_a_mask_from_its_caller(self):
        model = chain(two_cells())
        new, _ = rewrite(model)
        mask = L.Masking().compute_mask(PADDED)
        self.assertAllClose(new(X, mask=mask), model(X, mask=mask), atol=1e-5)
        self.assertNotAllClose(new(X, mask=mask), new(X))
        self.assertNotIn("propagates_masks", new.to_json())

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
        gates = np.repeat([0.75, 0.75, 1], 2)
        *kernels, bias = (gates * weight for weight in model.get_weights())
        expected = [*kernels, np.stack([bias, 0 * bias])]
        for actual, weight in zip(new.get_weights(), expected, strict=True):
            self.assertAllClose(actual, weight)

    @parameterized.parameters(L.LSTM, L.GRU)
    def test_scaled_gates_are_a_closer_start(self, cls):
        model = chain(cls(8, recurrent_activation="hard_sigmoid"))
        unscaled, before = chain(cls(8)), model.get_weights()
        errors = [
            ops.convert_to_numpy(ops.mean(ops.abs(each(X) - model(X))))
            for each in (rewrite(model, retrain=True)[0], unscaled)
        ]
        self.assertLess(errors[0], errors[1] / 2)
        for pair in zip(model.get_weights(), before):
            self.assertAllClose(*pair)

    def test_reset_after_is_exact_where_the_two_forms_agree(self):
        model = chain(L.GRU(2, reset_after=False))
        kernel, recurrent, bias = model.get_weights()
        # A diagonal matrix commutes with the reset gate.
        recurrent[:, 4:] *= np.eye(2)
        model.set_weights([kernel, recurrent, bias])
        self.assertAllClose(rewrite(model, True)[0](X), model(X), atol=1e-5)


class SimulatedConversionTest(GPUTestCase):
    def test_the_new_model_trains_on_the_kernel(self):
        slow = L.LSTM(2, dropout=0.1, recurrent_dropout=0.2, unroll=True)
        model = chain(slow)
        new = convert_to_cudnn(model).model
        before = self.kernel.forward
        expected = ops.convert_to_numpy(model(X))
        self.assertEqual(self.kernel.forward, before)
        self.assertAllSame(new(X), expected)
        ops.convert_to_numpy(new(X, training=True))
        self.assertEqual(self.kernel.forward, before + 2)
