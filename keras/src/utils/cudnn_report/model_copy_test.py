import numpy as np
import pytest

from keras.src import layers as L
from keras.src import metrics
from keras.src import models
from keras.src import ops
from keras.src import optimizers
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.dtype_policies import dtype_policy
from keras.src.saving.object_registration import CustomObjectScope
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import model_copy

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
FACTOR = 3


def squash(x):
    return x / (1 + ops.abs(x))


def own_loss(y_true, y_pred):
    return ops.mean(ops.abs(y_true - y_pred), axis=-1)


class Block(L.Layer):
    def __init__(self, units):
        super().__init__()
        self.dense = L.Dense(units, squash)

    def call(self, x):
        return self.dense(x)


class Forgetful(L.Layer):
    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, x):
        return x * self.scale

    def get_config(self):
        return {"name": self.name}


class Tutorial(models.Model):
    def __init__(self, units=2, activation=None):
        super().__init__()
        self.units, self.dense = units, L.Dense(units, activation)

    def call(self, x):
        return self.dense(x)


class Holder(L.Wrapper):
    def call(self, x):
        return self.layer(x)


def copier_of(model):
    return model_copy.ModelCopier(architecture.from_layer(model), {})


def chain(*layers):
    return models.Sequential([L.Input(X.shape[1:]), *layers], name="m")


class ModelCopyTest(testing.TestCase):
    def assertCopies(self, model, x=X):
        copier = copier_of(model)
        new = copier.run()
        self.assertEqual((copier.uncopied, copier.notes), ({}, []))
        tree.map_structure(self.assertAllClose, new(x), model(x))
        self.assertEqual(len(new.weights), len(model.weights))
        old_ids = set(map(id, model._flatten_layers() + model.weights))
        self.assertFalse(old_ids & set(map(id, new._flatten_layers())))
        self.assertFalse(old_ids & set(map(id, new.weights)))
        return new

    def test_unregistered_code(self):
        times = L.Lambda(lambda x: x * FACTOR, output_shape=(3, 2))
        with CustomObjectScope({"squash": squash}):
            both = L.Bidirectional(L.GRU(2, squash))
        self.assertCopies(
            chain(Block(2), times, L.Dense(2, lambda x: x * FACTOR), both)
        )

    def test_state_that_is_not_a_plain_weight(self):
        norm = L.Normalization()
        norm.adapt(X * 5 + 2)
        self.assertCopies(chain(norm))

    def test_quantized_and_lora_layers(self):
        model = chain(L.Dense(4), L.Dense(2, lora_rank=1))
        model.layers[0].quantize("int8")
        model.layers[1].lora_kernel_b.assign(np.ones((1, 2)))
        self.assertCopies(model)

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="Needs TF")
    def test_vocabulary(self):
        words = L.TextVectorization(output_sequence_length=3)
        words.adapt(["a b b", "c b a"])
        model = models.Sequential([L.Input((), dtype="string"), words])
        self.assertCopies(model, ops.array(["c a b"]))

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="Needs TF")
    def test_vocabulary_with_line_breaks(self):
        text = ["to be\nor\r\nnot\u2028"]
        weighted = {"output_mode": "tf_idf", "pad_to_max_tokens": True}
        for options in ({}, weighted):
            letters = L.TextVectorization(20, None, "character", **options)
            letters.adapt(text)
            self.assertCopies(letters, ops.array(text))  # It is not built yet.
            self.assertCopies(letters, ops.array(text))

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="Needs TF")
    def test_vocabulary_in_another_encoding(self):
        words = ops.array(["café".encode("latin-1")], "string")
        lookup = L.StringLookup(encoding="latin-1")
        lookup.adapt(words)
        self.assertCopies(lookup, words)

    @pytest.mark.skipif(config.backend() != "tensorflow", reason="Needs TF")
    def test_vocabulary_that_is_still_empty(self):
        for lookup, tokens in (
            (L.IntegerLookup(), [7]),
            (L.StringLookup(), ["a"]),
            (L.TextVectorization(), ["a"]),
            (L.TextVectorization(9, output_mode="tf_idf"), ["a"]),
        ):
            lookup.build((None,))
            copier = copier_of(lookup)
            new = copier.run()
            self.assertEqual(copier.uncopied, {})
            self.assertEqual(new.get_vocabulary(), lookup.get_vocabulary())
            new.adapt(tokens)
            self.assertNotIn(tokens[0], lookup.get_vocabulary())
            self.assertEqual(new.get_vocabulary()[-1:], tokens)

    def test_graph_keeps_its_form(self):
        a, b = L.Input((3, 2), name="a"), L.Input((3, 2), name="b")
        shared = L.Dense(2, name="shared")
        inner = models.Sequential([L.TimeDistributed(shared)], name="inner")
        outputs = {"y": inner(a) * 2 + shared(b)[:, :1], "z": inner(b)}
        model = models.Model({"a": a, "b": b}, outputs)
        new = self.assertCopies(model, {"a": X, "b": X + 1})
        self.assertLen(new.weights, 2)
        self.assertEqual(new.output_names, model.output_names)

    def test_the_global_dtype_policy_has_changed(self):
        self.addCleanup(dtype_policy.set_dtype_policy, "float32")
        dtype_policy.set_dtype_policy("mixed_bfloat16")
        model = chain(Block(2))
        dtype_policy.set_dtype_policy("float32")
        new = self.assertCopies(model)
        dtypes = {
            layer.compute_dtype for layer in new.layers[0]._flatten_layers()
        }
        self.assertEqual(dtypes, {"bfloat16"})

    def test_frozen_parts(self):
        model = chain(chain(L.Dense(2), L.Dense(2)), L.BatchNormalization())
        model.layers[0].trainable = False
        model.layers[0].layers[1].trainable = True
        model.layers[1].gamma.trainable = False
        new = self.assertCopies(model)
        for flags in (
            lambda m: [w.trainable for w in m.weights],
            lambda m: [layer.trainable for layer in m._flatten_layers()],
        ):
            self.assertEqual(flags(new), flags(model))

    def test_a_config_that_drops_an_argument_is_noticed(self):
        copier = copier_of(chain(Forgetful(2.0, name="own")))
        copier.run()
        ((part, reason),) = copier.uncopied.items()
        self.assertEqual(part.path, "m/own")
        self.assertIn("does not restore `scale`", reason)

    def test_a_dropped_argument_that_is_no_single_value_is_noticed(self):
        class DefaultsToNone(Forgetful):
            def __init__(self, scale=None, **kwargs):
                super().__init__(scale, **kwargs)

        for layer in (DefaultsToNone(2.0), Forgetful((2.0, 3.0))):
            (copier := copier_of(layer)).run()
            (reason,) = copier.uncopied.values()
            self.assertIn("does not restore `scale`", reason)

    def test_numbered_weights_keep_their_flags(self):
        numbers = iter(range(9, 13))

        class Numbered(L.Layer):
            def build(self, shape):
                for trainable in (True, False):
                    name = f"variable_{next(numbers)}"
                    self.add_weight((), trainable=trainable, name=name)

            def call(self, x):
                return x

        new = self.assertCopies(chain(Numbered()))
        self.assertEqual([w.trainable for w in new.weights], [True, False])

    def test_an_op_that_is_called_twice(self):
        x, tanh = L.Input((3, 2)), ops.numpy.Tanh()
        self.assertCopies(models.Model(x, tanh(tanh(x))))

    def test_arguments_of_a_subclassed_model(self):
        model = Tutorial(units=3)
        model(X)
        self.assertCopies(model)
        model = Tutorial(activation="relu")
        model(X)
        (copier := copier_of(model)).run()
        (reason,) = copier.uncopied.values()
        self.assertIn("does not restore `activation` of Dense", reason)

    def test_an_untied_layer_is_noticed(self):
        shared = L.Dense(2, name="shared")
        copier = copier_of(chain(shared, Holder(shared)))
        copier.run()
        self.assertRegex(copier.notes[0], "^m/shared is used both inside")

    @pytest.mark.requires_trainable_backend
    def test_training_goes_on_as_it_would_have(self):
        model = chain(L.Dense(2))
        mae = metrics.MeanAbsoluteError(name="mine")
        model.compile(optimizers.Adam(0.1), own_loss, metrics=[mae])
        model.train_on_batch(X, X)
        before = model.get_weights()
        new = self.assertCopies(model)
        self.assertIsNone(model_copy.copy_compilation(model, new, True))
        logs = new.train_on_batch(X, X, return_dict=True)
        self.assertAllClose(model.get_weights()[0], before[0])
        self.assertEqual(int(model.optimizer.iterations.numpy()), 1)
        model.reset_metrics()
        expected = model.train_on_batch(X, X, return_dict=True)
        tree.map_structure(self.assertAllClose, logs, expected)
        self.assertAllClose(new.get_weights()[0], model.get_weights()[0])
        self.assertIn("step 0", model_copy.copy_compilation(model, new, False))
