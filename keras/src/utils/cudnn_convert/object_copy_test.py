import dataclasses
import os
import threading

import numpy as np
import pytest

from keras.src import constraints
from keras.src import layers as L
from keras.src import metrics
from keras.src import models
from keras.src import ops
from keras.src import optimizers
from keras.src import regularizers
from keras.src import testing
from keras.src import tree
from keras.src.backend import config
from keras.src.saving import saving_api
from keras.src.utils.cudnn_convert.object_copy import ObjectCopier

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype("float32")
TIED = None
on_tensorflow = pytest.mark.skipif(
    config.backend() != "tensorflow", reason="TF"
)
on_torch = pytest.mark.skipif(config.backend() != "torch", reason="torch")


@dataclasses.dataclass
class Settings:
    shifts: list


class Hidden(L.Layer):
    """No config could make this layer again."""

    def __init__(self, settings):
        super().__init__()
        self.settings, self._scale, self.table = settings, 1.0, np.zeros(2)

    def build(self, shape):
        self.noise = ops.array(np.random.normal(size=2).astype("float32"))

    def call(self, x):
        shift = self.table.astype("float32") + sum(self.settings.shifts)
        return x * self._scale + self.noise + shift


def chain(*layers):
    return models.Sequential([L.Input(X.shape[1:]), *layers], name="m")


class ObjectCopyTest(testing.TestCase):
    def assertCopies(self, model, x=X):
        copier = ObjectCopier(model)
        new = copier.copy(model)
        self.assertEqual(copier.shared, [])
        tree.map_structure(self.assertAllClose, new(x), model(x))
        self.assertEqual(len(new.variables), len(model.variables))
        old_ids = set(map(id, model._flatten_layers() + model.variables))
        self.assertFalse(old_ids & set(map(id, new._flatten_layers())))
        self.assertFalse(old_ids & set(map(id, new.variables)))
        return new

    def test_attributes(self):
        hidden = Hidden(Settings([1.0]))
        model = chain(hidden)
        hidden._scale, hidden.table = 3.0, np.array([5.0, 7.0])
        new, before = self.assertCopies(model), model(X)
        new.layers[0].table += 1
        new.layers[0].settings.shifts.append(1.0)
        self.assertAllClose(model(X), before)
        self.assertAllClose(new(X), before + 2, atol=1e-5)

    def test_functions_that_use_a_layer_use_its_copy(self):
        global TIED
        TIED, local, seen = L.Dense(2), L.Dense(2), []

        def tied(x):
            seen.append(1)
            return ops.matmul(x, TIED.kernel) + local.bias + 1

        model = chain(TIED, local, L.Lambda(tied, output_shape=(3, 2)))
        new, before = self.assertCopies(model), model(X)
        model.set_weights([w + 1 for w in model.get_weights()])
        seen.clear()
        self.assertAllClose(new(X), before)
        self.assertEqual(seen, [1])

    def test_adapted_quantized_and_lora_layers(self):
        norm = L.Normalization()
        norm.adapt(X * 5 + 2)
        model = chain(norm, L.Dense(4), L.Dense(2, lora_rank=1))
        model.layers[1].quantize("int8")
        model.layers[2].lora_kernel_b.assign(np.ones((1, 2)))
        new = self.assertCopies(model)
        self.assertAllClose(new.layers[2].lora_kernel_b, np.ones((1, 2)))

    def test_a_graph_keeps_its_form_and_saves(self):
        a, b = L.Input((3, 2), name="a"), L.Input((3, 2), name="b")
        shared = L.Dense(2, name="shared")
        elsewhere = L.Dense(2)
        shared(elsewhere(L.Input((3, 2))))
        inner = models.Sequential([L.TimeDistributed(L.Dense(2))])
        outputs = {"y": inner(a) * 2 + shared(b)[:, :1], "z": inner(shared(b))}
        model, x = models.Model({"a": a, "b": b}, outputs), {"a": X, "b": X + 1}
        new = self.assertCopies(model, x)
        self.assertEqual(new.to_json(), model.to_json())
        new.save(path := os.path.join(self.get_temp_dir(), "m.keras"))
        loaded = saving_api.load_model(path)
        tree.map_structure(self.assertAllClose, loaded(x), model(x))
        part = models.Model(new.inputs[1], new.output["z"])
        self.assertAllClose(part(X + 1), model(x)["z"])
        copier = ObjectCopier(model)
        copier.copy(model)
        self.assertNotIn(id(elsewhere), copier.copies)

    def test_a_long_chain(self):
        x = y = L.Input((3, 2))
        for _ in range(300):
            y = ops.negative(y)
        self.assertCopies(models.Model(x, y))

    def test_an_unbuilt_copy_builds_itself_alone(self):
        model = models.Sequential([L.Dense(2)])
        new = ObjectCopier(model).copy(model)
        new.add(L.Dense(3))
        new.build(X.shape)
        self.assertEqual((len(new.weights), model.weights), (4, []))

    def test_what_cannot_be_copied_is_listed(self):
        model = chain(own := Hidden(Settings([])))
        own.lock = threading.Lock()
        (copier := ObjectCopier(model)).copy(model)
        self.assertEqual(copier.shared, [(own, own.lock)])

    def test_a_layer_that_has_run_starts_afresh(self):
        model = chain(L.LSTM(2))
        model(X)
        new = ObjectCopier(model).copy(model)
        self.assertIsNone(new.layers[0].last_runtime)
        self.assertCopies(model)

    @pytest.mark.requires_trainable_backend
    def test_training_goes_on_as_it_would_have(self):
        inner = models.Sequential([L.Dense(2), L.Dropout(0.5, seed=1)])
        inner.activity_regularizer = regularizers.L2(0.5)
        model = chain(inner, L.BatchNormalization(), L.Dense(2, lora_rank=1))
        kernel, bias = inner.weights
        kernel.constraint = constraints.NonNeg()
        bias.regularizer = regularizers.L1(0.3)
        model.layers[1].gamma.trainable = False
        optimizer = optimizers.AdamW(0.1, weight_decay=0.5)
        optimizer.exclude_from_weight_decay([kernel], ["lora_kernel_a"])
        mae = metrics.MeanAbsoluteError()
        model.compile(optimizer, lambda a, b: (a - b) ** 2, metrics=[mae])
        model.train_on_batch(X, X)
        model.test_on_batch(X, X)
        new, before = self.assertCopies(model), model.get_weights()
        logs = new.train_on_batch(X, X)
        tree.map_structure(self.assertAllClose, model.get_weights(), before)
        self.assertAllClose(logs, model.train_on_batch(X, X))
        for a, b in zip(
            new.variables + new.optimizer.variables,
            model.variables + optimizer.variables,
            strict=True,
        ):
            self.assertAllClose(a, b)

    @on_torch
    def test_hooks_and_modules(self):
        import torch

        model, seen = chain(L.Dense(2)), []
        dense = model.layers[0]
        dense.register_forward_hook(lambda *args: args[2] + dense.bias + 100)
        dense.kernel.value.register_hook(lambda gradient: seen.append(1))
        dense.last = dense(X)
        new = self.assertCopies(model)
        new(X).sum().backward()
        self.assertEqual(seen, [1])
        self.assertIsNone(dense.kernel.value.grad)
        values = {id(weight.value) for weight in new.weights}
        self.assertEqual(set(map(id, new.parameters())), values)

        class Outer(L.Layer):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(2, 2)

            def call(self, x):
                return self.linear(x)

        new, before = self.assertCopies(outer := Outer()), outer(X)
        new.set_weights([w + 1 for w in new.get_weights()])
        self.assertAllClose(outer(X), before)
        self.assertNotAllClose(new(X), before)

    @on_tensorflow
    def test_a_vocabulary(self):
        text = ["to be\nor\r\nnot\u2028"]
        letters = L.TextVectorization(
            20, None, "character", output_mode="tf_idf", pad_to_max_tokens=True
        )
        letters.adapt(text)
        new = self.assertCopies(letters, ops.array(text))
        before = letters.get_vocabulary()
        new.adapt(["xyz"])
        self.assertEqual(letters.get_vocabulary(), before)

    @on_tensorflow
    def test_an_export_holds_the_copys_weights(self):
        import tensorflow as tf

        new = self.assertCopies(chain(L.Dense(2)))
        new.set_weights([w + 1 for w in new.get_weights()])
        tf.saved_model.save(new, folder := self.get_temp_dir())
        serve = tf.saved_model.load(folder).signatures["serving_default"]
        self.assertAllClose(*serve(tf.constant(X)).values(), new(X))

    @on_tensorflow
    def test_a_compiled_method_is_listed(self):
        import tensorflow as tf

        layer = L.Dense(2)
        layer.fast, layer.other = tf.function(layer.call), tf.function(tf.abs)
        (copier := ObjectCopier(layer)).copy(layer)
        self.assertEqual(copier.shared, [(layer, layer.fast)])
