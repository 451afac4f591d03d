import contextlib
import json
import os
import pathlib
from unittest import mock

import numpy as np
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import losses
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.api_export import get_symbol_from_name
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.saving import saving_api
from keras.src.utils import rng_utils
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import lost_masks
from keras.src.utils.cudnn_report.explain import explain_cudnn

LOSS = None
PADDED = np.array([[0, 1, 2, 0]])


def embedding():
    return L.Embedding(4, 2, "random_normal", mask_zero=True, name="embed")


def steps(name="a", cls=L.GRU, **kwargs):
    return cls(2, return_sequences=True, name=name, **kwargs)


def last(name="b"):
    return L.GRU(2, name=name)


def chain(*layers):
    first = [L.Input((4,), dtype="int32"), embedding()]
    return models.Sequential([*first, *layers], name="m")


def graph(body):
    ids = L.Input((4,), dtype="int32")
    return models.Model(ids, body(embedding()(ids), ids), name="m")


def inner(*layers):
    x = y = L.Input((4, 2))
    for layer in layers:
        y = layer(y)
    return models.Model(x, y, name="in")


def unmasked(ids):
    return L.Embedding(4, 2, trainable=False, name="fixed")(ops.ones_like(ids))


def item(x, *key):
    return ops.numpy.GetItem(name="b")(x, key)


def seq2seq(x, ids):
    state = L.GRU(2, return_state=True, name="a")(x)[1]
    return last()(x, initial_state=state)


def shared_model(x, ids):
    twice = inner(L.Dense(2))
    return twice(steps()(twice(x)))


def residual(x, ids):
    attended = L.MultiHeadAttention(1, 2, name="a")(x, x)
    return last()(L.Add()([x, attended]))


def attention(x, ids):
    value = steps()(x)
    return L.MultiHeadAttention(1, 2, name="b")(unmasked(ids), value=value)


# Each has the model, what it loses, and whether propagation cures that.
CASES = {
    "one_layer": (lambda: chain(last()), [], True),
    "stacked": (lambda: chain(steps(), last()), [("a", "b")], True),
    "three": (
        lambda: chain(steps(), steps("b"), last("c")),
        [("a", "b"), ("a", "c")],
        True,
    ),
    "tagger": (lambda: chain(steps(), L.Dense(2)), [("a", LOSS)], True),
    "bidirectional": (
        lambda: chain(L.Bidirectional(steps(), name="a"), last()),
        [("a", "b")],
        True,
    ),
    "time_distributed": (
        lambda: chain(L.TimeDistributed(L.Dense(2), name="a"), last()),
        [("a", "b")],
        True,
    ),
    "initial_state": (lambda: graph(seq2seq), [("b", "b")], True),
    "given_mask": (
        lambda: graph(lambda x, i: last()(steps()(x), mask=i != 0)),
        [],
        True,
    ),
    "masked_mean": (lambda: chain(L.GlobalAveragePooling1D()), [], True),
    "mean": (
        lambda: chain(steps(), L.GlobalAveragePooling1D(name="b")),
        [("a", "b")],
        True,
    ),
    "masking_after_zeros": (
        lambda: chain(steps(zero_output_for_mask=True), L.Masking(), last()),
        [],
        True,
    ),
    "masking_after_repeats": (
        lambda: chain(steps("r"), L.Masking(name="a"), last()),
        [("a", "b")],
        False,
    ),
    "repeat": (
        lambda: chain(last("a"), L.RepeatVector(2), steps("b"), last("c")),
        [],
        True,
    ),
    "nested": (lambda: chain(inner(steps()), last()), [("in/a", "b")], True),
    "shared_model": (lambda: graph(shared_model), [("a", LOSS)], True),
    "convolution": (
        lambda: chain(L.Conv1D(2, 3, padding="same", name="a"), last()),
        [("a", "a"), ("a", "b")],
        False,
    ),
    "pointwise": (
        lambda: chain(L.Conv1D(2, 1, name="a"), last()),
        [("a", "b")],
        False,
    ),
    "flatten": (lambda: chain(L.Flatten(name="a")), [("a", "a")], False),
    "add_masked": (
        lambda: graph(lambda x, i: last()(L.Add()([x, L.Dense(2)(x)]))),
        [],
        True,
    ),
    "add_unmasked": (
        lambda: graph(lambda x, i: last()(L.Add(name="a")([x, unmasked(i)]))),
        [("a", "b")],
        False,
    ),
    "concatenate_unmasked": (
        lambda: graph(
            lambda x, i: last()(L.Concatenate(name="a")([x, unmasked(i)]))
        ),
        [("a", "b")],
        False,
    ),
    "op": (
        lambda: graph(lambda x, i: last()(ops.numpy.Tanh(name="a")(x))),
        [("a", "b")],
        False,
    ),
    "op_mean": (
        lambda: graph(lambda x, i: ops.numpy.Mean(axis=1, name="a")(x)),
        [("a", "a")],
        False,
    ),
    "mean_by_hand": (
        lambda: graph(
            lambda x, i: ops.sum(
                steps()(x) * ops.cast(i != 0, "float32")[..., None], axis=1
            )
        ),
        [],
        True,
    ),
    "last_step_repeats": (
        lambda: graph(lambda x, i: steps()(x)[:, -1]),
        [],
        True,
    ),
    "last_step": (
        lambda: graph(lambda x, i: item(x, slice(None), -1, slice(None))),
        [("b", "b")],
        False,
    ),
    "last_step_of_each": (
        lambda: graph(
            lambda x, i: L.TimeDistributed(L.Dense(2))(steps()(x))[:, -1]
        ),
        [],
        True,
    ),
    "across_steps": (
        lambda: chain(L.UnitNormalization(axis=1, name="a"), last()),
        [("a", "a")],
        False,
    ),
    "features": (
        lambda: graph(lambda x, i: last("c")(item(x, ..., slice(1)))),
        [("b", "c")],
        False,
    ),
    "attention": (lambda: graph(attention), [("a", "b")], True),
    "residual": (lambda: graph(residual), [("a", "b")], False),
}


def found(source):
    return [
        (lost.ends_at[2:], lost.read_by and lost.read_by[2:])
        for lost in explain_cudnn(source).lost_masks
    ]


def reads_padding(model):
    """Whether the loss changes with the value and the place of padding."""

    def loss(ids):
        y = model(ids)
        return float(losses.MeanSquaredError()(ops.ones_like(y), y))

    before = loss(PADDED)
    table = model.get_layer("embed").embeddings
    table.assign(table + np.array([[1], [0], [0], [0]], "float32"))
    after = loss(np.roll(PADDED, -1))
    return not np.allclose(after, before, rtol=0, atol=1e-6)


def propagation(is_on):
    return mock.patch.object(mask_propagation, "_enabled", is_on)


class Plain(L.Layer):
    def call(self, x):
        return x * 2


class LastDense(L.Dense):
    def call(self, x):
        return super().call(x[:, -1])


class Subclassed(models.Model):
    def __init__(self):
        super().__init__(name="m")
        self.parts = [embedding(), steps(), last()]

    def call(self, x):
        raise AssertionError("The report must not run the model")


class LostMasksTest(testing.TestCase):
    @parameterized.product(case=list(CASES), is_on=(False, True))
    def test_agrees_with_what_keras_does(self, case, is_on):
        make, expected, is_cured = CASES[case]
        self.enterContext(propagation(is_on))
        rng_utils.set_random_seed(0)
        model = make()
        for weight in model.weights:
            weight.assign(np.random.uniform(-1, 1, weight.shape))
        expected = [] if is_on and is_cured else expected
        self.assertEqual(found(model), expected)
        self.assertEqual(found(model.to_json()), expected)
        spy = mock.patch.object(
            L.GRU, "inner_loop", autospec=True, side_effect=L.GRU.inner_loop
        )
        with spy as loop:
            self.assertEqual(reads_padding(model), bool(expected))
        masked = lost_masks.find(architecture.from_layer(model)).masked
        self.assertEqual(
            {part.layer for part in masked if part.kind == "GRU"},
            {
                c.args[0]
                for c in loop.mock_calls
                if c.kwargs["mask"] is not None
            },
        )
        is_examined = not explain_cudnn(model).masks_not_followed
        self.assertIs(is_examined, case != "mean_by_hand")

    @parameterized.parameters(False, True)
    def test_last_step_of_a_bidirectional(self, is_on):
        self.enterContext(propagation(is_on))
        both = L.Bidirectional(steps(), name="a")
        model = graph(lambda x, i: item(both(x), slice(None), -1))
        self.assertAllClose(model(PADDED), np.zeros((1, 4)))
        for source in (model, model.to_json()):
            self.assertEqual(found(source), [("b" if is_on else "a", "b")])
        self.assertIn("Step -1", explain_cudnn(model).lost_masks[0].fix)

    def test_last_step_after_ops_that_bring_padding_back(self):
        for body, reader in (
            (lambda x: item(steps()(x) + x, slice(None), -1), "b"),
            (lambda x: ops.nn.Softmax(1, name="c")(steps()(x))[:, -1], "c"),
        ):
            model = graph(lambda x, i: body(x))
            self.assertTrue(reads_padding(model))
            for source in (model, model.to_json()):
                self.assertEqual(found(source), [("a", reader)])

    def test_what_cannot_be_followed_is_not_examined(self):
        for body in (
            lambda x, i: Plain(name="b")(steps()(x)),
            lambda x, i: LastDense(2, name="b")(x),
            lambda x, i: L.Lambda(lambda x: x[:, -1], (2,), name="b")(x),
            lambda x, i: L.Flatten()(L.Permute((2, 1), name="b")(x)),
            lambda x, i: item(x, slice(None), 0),
        ):
            model = graph(body)
            for source in (model, model.to_json()):
                report = explain_cudnn(source)
                self.assertEqual(report.masks_not_followed, ["m/b"])
                self.assertIn("Not examined: a mask", str(report))

    def test_an_op_that_only_makes_a_mask_is_no_obstacle(self):
        model = graph(lambda x, i: last()(x, mask=ops.any(x != 0, axis=-1)))
        for source in (model, model.to_json()):
            self.assertEmpty(explain_cudnn(source).masks_not_followed)

    def test_a_mask_is_followed_into_time_distributed(self):
        stack = models.Sequential([steps(), last()], name="in")
        each = L.TimeDistributed(stack, name="each")
        model = models.Sequential([L.Masking(), each], name="m")
        self.assertIn(("each/in/a", "each/in/b"), found(model))

    @parameterized.parameters(sorted(lost_masks._STEPWISE))
    def test_stepwise_layers_pass_masks_on(self, name):
        needs_argument = {
            "Activation": "tanh",
            "Dense": 2,
            "Rescaling": 2.0,
            "TernaryDense": 2,
        }
        is_random = "Dropout" in name or "Noise" in name
        argument = needs_argument.get(name, 0.5 if is_random else None)
        cls = get_symbol_from_name(f"keras.layers.{name}")
        layer = cls() if argument is None else cls(argument)
        x = L.Embedding(4, 4, mask_zero=True)(PADDED)
        self.assertAllClose(get_keras_mask(layer(x)), PADDED != 0)

    @parameterized.parameters(
        "initial_state", "shared_model", "attention", "last_step", "features"
    )
    def test_h5_file(self, case):
        make, expected, _ = CASES[case]
        path = os.path.join(self.get_temp_dir(), "m.h5")
        with contextlib.redirect_stderr(None):
            make().save(path)
        self.assertEqual(found(path), expected)

    @parameterized.parameters(
        ("stack", "3.16.0", [("a", "b")]),
        ("stack", "3.15.1", []),
        ("backwards", "3.8.0", [("a", "b")]),
        ("seq2seq", "3.8.0", [("b", "b")]),
        ("seq2seq", "2.15.0", []),
    )
    def test_a_file_from_an_older_keras(self, name, version, expected):
        if name == "seq2seq":
            model = graph(seq2seq)
        else:
            model = chain(steps(go_backwards=name == "backwards"), last())
        folder = pathlib.Path(self.get_temp_dir())
        model.save(folder / "m", zipped=False)
        metadata = json.dumps({"keras_version": version})
        (folder / "m/metadata.json").write_text(metadata)
        loaded = saving_api.load_model(folder / "m")
        loaded.save(folder / "again.keras")
        for source in (folder / "m", loaded, folder / "again.keras"):
            self.assertEqual(found(source), expected)
        for weight in loaded.weights:
            weight.assign(np.random.uniform(-1, 1, weight.shape))
        self.assertEqual(reads_padding(loaded), bool(expected))

    def test_keras_2_graph(self):
        def layer(cls, name, *nodes, **config):
            entry = {"class_name": cls, "name": name, "inbound_nodes": nodes}
            return entry | {"config": {"name": name, **config}}

        def ends(first, final):
            return {"input_layers": [[first, 0, 0]], "output_layers": [final]}

        body = [
            layer("InputLayer", "x"),
            layer("GRU", "a", [["x", 0, 0]], units=2, return_sequences=True),
        ]
        nested = {"layers": body, **ends("x", ["a", 0, 0])}
        given = {"mask": ["is_word", 0, 0]}
        layers = [
            layer("InputLayer", "ids"),
            layer("Embedding", "e", [["ids", 0, 0, {}]], mask_zero=True),
            layer("TFOpLambda", "is_word", ["ids", 0, 0, {"y": 0}]),
            layer("Model", "in", [["e", 0, 0, {}]], **nested),
            layer("GRU", "b", [["in", 1, 0, {}]], units=2),
            layer("GRU", "given", [["in", 1, 0, given]], units=2),
            layer("GRU", "c", [["e", 0, 0, {}], ["b", 0, 0, {}]], units=2),
        ]
        model = layer("Model", "m", layers=layers, **ends("ids", ["c", 0, 0]))
        self.assertCountEqual(
            found(json.dumps(model)), [("in/a", "b"), ("c", "c")]
        )

    def test_keras_2_slice(self):
        def layer(cls, name, node, **config):
            entry = {"class_name": cls, "name": name, "inbound_nodes": [node]}
            return entry | {"config": {"name": name, **config}}

        whole = dict.fromkeys(("start", "stop", "step"))
        key = {"slice_spec": {"class_name": "__tuple__", "items": [whole, -1]}}
        layers = [
            layer("Embedding", "e", [["ids", 0, 0, {}]], mask_zero=True),
            layer("SlicingOpLambda", "b", ["e", 0, 0, key]),
        ]
        ends = {"input_layers": [["ids", 0, 0]], "output_layers": [["b", 0, 0]]}
        model = layer("Model", "m", [], layers=layers, **ends)
        self.assertEqual(found(json.dumps(model)), [("b", "b")])

    def test_text_and_data(self):
        report = explain_cudnn(chain(steps(), steps("b"), L.Dense(1)))
        text = " ".join(str(report).split())
        self.assertIn(
            "The mask ends at a, so padding is read as data by b and the loss "
            "and metrics. Call keras.config.enable_rnn_mask_propagation().",
            text,
        )
        entry = json.loads(json.dumps(report.to_dict()))["lost_masks"][0]
        self.assertEqual((entry["ends_at"], entry["read_by"]), ("m/a", "m/b"))

    def test_quiet_without_padding(self):
        model = models.Sequential([L.Embedding(4, 2), steps(), last()])
        self.assertEqual(found(model), [])
        self.assertNotIn("padding", str(explain_cudnn(model)).lower())

    def test_unbuilt_sequential(self):
        model = models.Sequential([L.Masking(), steps(), last()], name="m")
        self.assertEqual(found(model), [("a", "b")])
        self.assertEmpty(model.weights)

    def test_model_without_a_recurrent_layer(self):
        report = explain_cudnn(chain(L.Flatten(name="a")))
        self.assertIn("Flatten takes no mask", " ".join(str(report).split()))

    def test_custom_layer(self):
        model = chain(Plain(name="a"), last())
        self.assertEqual(found(model), [("a", "b")])
        self.assertTrue(reads_padding(model))
        # Neither a file nor the class says what its code does with the steps.
        self.assertEqual(found(model.to_json()), [])
        self.assertEqual(found(chain(steps(), Plain())), [])

    def test_subclassed_model_is_not_vouched_for(self):
        report = explain_cudnn(Subclassed())
        self.assertEqual(report.masks_not_followed, ["m"])
        self.assertIn("cannot be followed", " ".join(str(report).split()))
        with propagation(True):
            self.assertLen(explain_cudnn(Subclassed()).masks_not_followed, 1)

    def test_a_model_that_remembers_propagation_loses_nothing(self):
        with propagation(True):
            model = graph(lambda x, ids: seq2seq(steps("first")(x), ids))
        self.assertEqual((found(model), found(model.to_json())), ([], []))

    def test_a_saved_wrapper_has_its_own_value(self):
        def body(x, ids):
            wrapper = L.Bidirectional(steps("inner"))
            mask_propagation.remember(wrapper.forward_layer)
            return steps("later")(wrapper(x))

        model = graph(body)
        self.assertNotEmpty(found(model))
        self.assertEqual(found(model.to_json()), found(model))

    def test_damaged_connections(self):
        config = json.loads(graph(seq2seq).to_json())
        nodes = config["config"]["layers"][1]["inbound_nodes"]
        nodes[0]["args"][0]["config"]["keras_history"] = ["b", 0, 0]
        report = explain_cudnn(json.dumps(config))
        self.assertLen(report.layers, 2)
        self.assertEqual(report.masks_not_followed, ["m"])

    def test_call_without_inputs(self):
        config = json.loads(graph(seq2seq).to_json())
        config["config"]["layers"][1]["inbound_nodes"] = [[]]
        report = explain_cudnn(json.dumps(config))
        self.assertEqual(report.masks_not_followed, ["m"])

    def test_calls_are_limited(self):
        with mock.patch.object(lost_masks, "MAX_CALLS", 3):
            report = explain_cudnn(graph(shared_model))
        self.assertEqual(report.masks_not_followed, ["m/in"])
