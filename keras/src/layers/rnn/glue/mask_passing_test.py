import os
import runpy
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import optimizers
from keras.src import testing
from keras.src.backend import config
from keras.src.backend.common import get_keras_mask
from keras.src.backend.common import global_state
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.models.cloning import clone_model
from keras.src.saving import saving_api
from keras.src.saving import serialization_lib
from keras.src.testing.gpu_test_case import GPUTestCase

IDS = np.array([[1, 2, 3], [3, 3, 1]])
# Right and left padding, and a hole.
MASK = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1]], bool)
# TensorFlow takes seconds to trace a training step. `test_tagger` has it do so.
QUICKLY = {"run_eagerly": config.backend() == "tensorflow"}


def pad(values):
    padded = np.zeros(MASK.shape + values.shape[2:], values.dtype)
    padded[MASK] = values.reshape(-1, *values.shape[2:])
    return padded


def randomize(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.weights])
    return model


def chain(*layers):
    first = [L.Input((None,), dtype="int32"), L.Embedding(4, 2, mask_zero=True)]
    return randomize(models.Sequential([*first, *layers]))


def steps(cls=L.LSTM, **kwargs):
    return cls(2, return_sequences=True, **kwargs)


FIRST_LAYERS = {
    "lstm": steps,
    "gru": lambda: steps(L.GRU),
    "simple": lambda: steps(L.SimpleRNN),
    "cells": lambda: L.RNN([L.GRUCell(2), L.GRUCell(2)], return_sequences=True),
    "backwards": lambda: steps(go_backwards=True),
    "bidirectional": lambda: L.Bidirectional(steps()),
    "swapped": lambda: L.Bidirectional(
        steps(go_backwards=True), backward_layer=steps()
    ),
    "time_distributed": lambda: L.TimeDistributed(L.Dense(2)),
}


def turn_on(test):
    off = {"_enabled": False, "_any_layer_remembers": False}
    test.enterContext(mock.patch.multiple(mask_propagation, **off))
    mask_propagation.enable_rnn_mask_propagation()


class SettingTest(testing.TestCase):
    def test_off_by_default(self):
        for make in FIRST_LAYERS.values():
            self.assertIs(make().supports_masking, False)
        model = chain(steps(), L.LSTM(2))
        self.assertNotAllClose(model(pad(IDS)), model(IDS))

    def test_holds_everywhere_until_disabled(self):
        layer = L.LSTM(2)
        turn_on(self)
        global_state.clear_session(free_memory=False)
        seen = []
        thread = threading.Thread(
            target=lambda: seen.append(layer.supports_masking)
        )
        thread.start()
        thread.join()
        self.assertEqual(seen, [True])
        mask_propagation.disable_rnn_mask_propagation()
        self.assertFalse(mask_propagation.is_rnn_mask_propagation_enabled())
        self.assertFalse(layer.supports_masking)

    def test_environment_variable(self):
        def start(value):
            variables = {"KERAS_RNN_MASK_PROPAGATION": value}
            with (
                mock.patch.dict(os.environ, variables),
                mock.patch("keras.src.api_export.keras_export"),
            ):
                return runpy.run_path(mask_propagation.__file__)["_enabled"]

        values = ("", "0", "1", "True")
        self.assertEqual(list(map(start, values)), [False, False, True, True])
        with self.assertRaisesRegex(ValueError, "must be 0, 1.*'on'"):
            start("on")


class MaskPassingTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        turn_on(self)

    @parameterized.parameters(list(FIRST_LAYERS))
    def test_padding_changes_no_prediction(self, name):
        model = chain(FIRST_LAYERS[name](), L.LSTM(2))
        self.assertAllClose(model(pad(IDS)), model(IDS), atol=1e-5)

    @parameterized.parameters(False, True)
    def test_mask_is_kept_beside_initial_state(self, is_bidirectional):
        ids = L.Input((None,), dtype="int32")
        x = L.Embedding(4, 2, mask_zero=True)(ids)
        state = L.GRU(2, return_state=True)(x)[1]
        if is_bidirectional:
            y = L.Bidirectional(steps(L.GRU))(x, initial_state=[state, state])
        else:
            y = steps(L.GRU)(x, initial_state=state)
        model = randomize(models.Model(ids, L.GRU(2)(y)))
        self.assertAllClose(model(pad(IDS)), model(IDS), atol=1e-5)

    @parameterized.product(
        merge_mode=("sum", None),
        stateful=(False, True),
        sequences=(False, True),
    )
    def test_only_sequences_get_the_mask(self, merge_mode, stateful, sequences):
        gru = L.GRU(
            2, return_sequences=sequences, return_state=True, stateful=stateful
        )
        x = L.Embedding(4, 2, mask_zero=True)(pad(IDS))
        for output in L.Bidirectional(gru, merge_mode)(x):
            if len(output.shape) == 3:
                self.assertAllClose(get_keras_mask(output), MASK)
            else:
                self.assertIsNone(get_keras_mask(output))

    @pytest.mark.skipif(
        config.backend() in ("jax", "numpy"),
        reason="These backends cannot mask a state of more than two axes",
    )
    def test_conv_lstm(self):
        layer = L.ConvLSTM1D(1, 1, return_sequences=True)
        y = layer(np.ones((2, 5, 3, 1)), mask=ops.array(MASK))
        self.assertAllClose(get_keras_mask(y), MASK)

    def test_sentences_of_words(self):
        embed = L.Embedding(4, 2, mask_zero=True)
        words, sentences = L.TimeDistributed(L.GRU(2)), L.GRU(2)
        padded = np.pad(pad(IDS), ((0, 1), (0, 0)))
        self.assertAllClose(
            sentences(words(embed(padded[None]))),
            sentences(words(embed(IDS[None]))),
            atol=1e-5,
        )

    def test_a_layer_can_opt_out(self):
        layer = steps()
        layer.supports_masking = False
        self.assertIsNone(get_keras_mask(chain(layer)(pad(IDS))))

    def assertPaddingChangesNoStep(self, model, y, padded_y, **compile_args):
        """Compares one training step's loss, metrics and gradients."""
        start, results = model.get_weights(), []
        for batch in ((IDS, y), (pad(IDS), padded_y)):
            model.set_weights(start)
            model.compile(optimizers.SGD(1.0), **QUICKLY | compile_args)
            logs = model.train_on_batch(*batch)
            results.append([logs, *model.get_weights()])
        for plain, padded in zip(*results):
            self.assertAllClose(padded, plain, atol=1e-4)
        self.assertNotAllClose(results[1][1], start[0])

    @pytest.mark.requires_trainable_backend
    def test_tagger(self):
        model = chain(steps(L.SimpleRNN), steps(L.GRU), L.Dense(4, "softmax"))
        self.assertPaddingChangesNoStep(
            model,
            IDS,
            pad(IDS),
            loss="sparse_categorical_crossentropy",
            metrics=["accuracy"],
            run_eagerly=False,
        )

    @pytest.mark.requires_trainable_backend
    def test_targets_without_a_last_axis(self):
        y = (IDS > 1).astype("float32")
        self.assertPaddingChangesNoStep(
            chain(steps(), L.Dense(1, "sigmoid")),
            y,
            pad(y),
            loss="binary_crossentropy",
            metrics=["accuracy", "mae", "auc", "root_mean_squared_error"],
        )

    @pytest.mark.requires_trainable_backend
    def test_counting_metrics_with_weights(self):
        y = np.eye(4, dtype="float32")[IDS]
        model = chain(steps(), L.Dense(4, "softmax"))
        counts = ["true_negatives", "root_mean_squared_error"]
        model.compile(loss="mse", weighted_metrics=counts, run_eagerly=True)
        weights = IDS.astype("float32")
        self.assertAllClose(
            model.test_on_batch(pad(IDS), pad(y), pad(weights) + ~MASK),
            model.evaluate(IDS, y, sample_weight=weights, verbose=0),
            atol=1e-5,
        )

    @pytest.mark.requires_trainable_backend
    def test_ctc(self):
        labels = np.array([[1, 2], [2, 0]])
        model = chain(steps(), L.Dense(3))
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*may read padding")
            self.assertPaddingChangesNoStep(model, labels, labels, loss="ctc")

    @parameterized.parameters(False, True)
    @pytest.mark.requires_trainable_backend
    def test_own_loss_for_whole_rows_runs_and_warns(self, keepdims):
        def row_loss(y_true, y_pred):
            total = ops.sum(y_pred, axis=(1, 2))
            return total[:, None] if keepdims else total

        model = chain(steps())
        model.compile("sgd", row_loss, **QUICKLY)
        expected = ops.sum(model(pad(IDS))) / 2
        with self.assertWarnsRegex(UserWarning, "'row_loss'.*read padding"):
            loss = model.train_on_batch(pad(IDS), IDS)
        self.assertAllClose(loss, expected, atol=1e-5)


class Lazy(L.Layer):
    """Its recurrent layers are in no config, and are made only in `build`."""

    def build(self, shape):
        self.first, self.second = steps(L.GRU), L.GRU(2)
        self.first.build(shape)
        self.second.build(shape)

    def call(self, x):
        return self.second(self.first(x))


def with_state():
    ids = L.Input((None,), dtype="int32")
    x = L.Embedding(4, 2, mask_zero=True)(ids)
    state = L.GRU(2, return_state=True)(x)[1]
    model = models.Model(ids, L.GRU(2)(x, initial_state=state))
    return randomize(
        models.Sequential([L.Input((None,), dtype="int32"), model])
    )


MODELS = {
    "wrappers": lambda: chain(
        L.Bidirectional(steps(L.GRU)), L.TimeDistributed(L.Dense(2)), L.GRU(2)
    ),
    "with_state": with_state,
    "lazy": lambda: chain(Lazy()),
}


class RememberedMaskPropagationTest(testing.TestCase):
    def build_with_it_on(self, make):
        turn_on(self)
        model = make()
        mask_propagation.disable_rnn_mask_propagation()
        return model

    def reload(self, model, name="m.keras"):
        model.save(path := os.path.join(self.get_temp_dir(), name))
        return saving_api.load_model(path, custom_objects={"Lazy": Lazy})

    @parameterized.parameters(list(MODELS))
    def test_saved_and_cloned(self, name):
        model = self.build_with_it_on(MODELS[name])
        expected = model(IDS)
        clone = clone_model(model)
        clone.set_weights(model.get_weights())
        for each in (
            model,
            clone,
            self.reload(model),
            self.reload(model, "m.h5"),
        ):
            self.assertAllClose(each(pad(IDS)), expected, atol=1e-5)
        self.assertFalse(mask_propagation.is_rnn_mask_propagation_enabled())

    def wrapper_without_it(self):
        """Only the two layers inside the wrapper remember the setting."""
        layer = self.build_with_it_on(lambda: chain(steps(L.GRU))).layers[1]
        return chain(L.Bidirectional(layer), L.GRU(2))

    def test_each_layer_keeps_its_own_value(self):
        model = self.wrapper_without_it()
        expected = model(pad(IDS))
        self.assertNotAllClose(expected, model(IDS))
        clone = clone_model(model)
        clone.set_weights(model.get_weights())
        for each in (clone, self.reload(model), self.reload(model, "m.h5")):
            self.assertAllClose(each(pad(IDS)), expected, atol=1e-5)

    def test_a_clone_function_passes_each_value_on(self):
        def remake(layer):
            return type(layer).from_config(layer.get_config())

        clone = clone_model(self.wrapper_without_it(), clone_function=remake)
        self.assertEqual(
            mask_propagation.values_in(clone), [False, True, True, False]
        )

    def test_an_entry_with_no_list_stands_for_what_has_no_entry(self):
        remembering = self.build_with_it_on(MODELS["lazy"])
        model = models.Sequential([remembering, L.RepeatVector(2), L.GRU(2)])
        model(IDS)
        entry = serialization_lib.serialize_keras_object(model)
        del entry["propagates_masks_by_layer"]
        loaded = serialization_lib.deserialize_keras_object(
            entry, custom_objects={"Lazy": Lazy}
        )
        self.assertEqual(
            mask_propagation.values_in(loaded), [True, True, False]
        )

    def test_a_damaged_list_is_refused(self):
        entry = serialization_lib.serialize_keras_object(steps())
        entry["propagates_masks_by_layer"] = ["false"]
        with self.assertRaisesRegex(ValueError, "list of true and false"):
            serialization_lib.deserialize_keras_object(entry)

    def test_other_models_are_not_affected(self):
        self.reload(self.build_with_it_on(MODELS["wrappers"]))
        other = chain(steps(L.GRU), L.GRU(2))
        self.assertNotIn(mask_propagation.KEY, other.to_json())
        other = self.reload(other)
        self.assertNotAllClose(other(pad(IDS)), other(IDS))
        # It follows the setting, as files from before there was a record do.
        mask_propagation.enable_rnn_mask_propagation()
        self.assertAllClose(other(pad(IDS)), other(IDS), atol=1e-5)
        self.assertIn(mask_propagation.KEY, other.to_json())

    @pytest.mark.requires_trainable_backend
    def test_losses_and_metrics_skip_padding_after_a_reload(self):
        model = self.build_with_it_on(
            lambda: chain(steps(L.GRU), L.Dense(1, "sigmoid"))
        )
        model.compile(
            "sgd", "binary_crossentropy", metrics=["mae", "auc"], **QUICKLY
        )
        y = (IDS > 1).astype("float32")
        padded = self.reload(model).train_on_batch(pad(IDS), pad(y))
        self.assertAllClose(
            np.array(padded), np.array(model.train_on_batch(IDS, y)), atol=1e-5
        )


class SimulatedMaskPassingTest(GPUTestCase):
    def test_every_layer_stays_on_cudnn(self):
        turn_on(self)
        model = chain(L.Bidirectional(steps()), steps(), L.LSTM(2))
        padded = ops.convert_to_numpy(model(pad(IDS), training=True))
        self.assertGreaterEqual(self.kernel.forward, 3)
        runtimes = {
            layer.last_runtime
            for layer in model._flatten_layers()
            if isinstance(layer, L.LSTM)
        }
        self.assertEqual(runtimes, {"cudnn"})
        for layer in model._flatten_layers():
            if isinstance(layer, L.LSTM):
                layer.use_cudnn = False
        self.assertAllSame(padded, model(IDS))


@pytest.mark.gpu
class RealMaskPassingTest(SimulatedMaskPassingTest):
    simulated = False
