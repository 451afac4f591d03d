"""Compares verdicts with the kernel's runs in `fit` and `predict`."""

import collections
import functools
import os
import warnings
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import ops
from keras.src import testing
from keras.src.api_export import REGISTERED_OBJS_TO_NAMES
from keras.src.backend import config
from keras.src.saving import saving_api
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils.cudnn_report import nvidia_gpu
from keras.src.utils.cudnn_report.explain import explain_cudnn

X, Y = np.ones((1, 2, 2), "float32"), np.ones((1, 1), "float32")
LAYERS = {
    "lstm": lambda: L.LSTM(1),
    "gru": lambda: L.GRU(1, use_bias=False),
    "simple": lambda: L.SimpleRNN(1),
    "relu": lambda: L.SimpleRNN(1, "relu"),
    "cell": lambda: L.RNN(L.GRUCell(1)),
    "cells": lambda: L.RNN([L.LSTMCell(1), L.LSTMCell(1)]),
    "both": lambda: L.Bidirectional(L.LSTM(1)),
    "each": lambda: L.TimeDistributed(L.LSTM(1)),
    "conv": lambda: L.ConvLSTM1D(1, 1),
    "off": lambda: L.LSTM(1, use_cudnn=False),
    "half": lambda: L.LSTM(1, dtype="mixed_float16"),
    "activation": lambda: L.LSTM(1, "relu"),
    "cell_activation": lambda: L.RNN(L.SimpleRNNCell(1, "elu")),
    "gates": lambda: L.GRU(1, recurrent_activation="relu"),
    "reset_after": lambda: L.GRU(1, reset_after=False),
    "unroll": lambda: L.LSTM(1, unroll=True),
    "recurrent_dropout": lambda: L.LSTM(1, recurrent_dropout=0.2),
    # A layer does not save this argument, but its recurrent dropout sets it.
    "implementation": lambda: L.GRU(1, dropout=0.2, recurrent_dropout=0.2),
}


def side_by_side(names, is_masked=False):
    """The layer at index i gets i + 1 rows, by which the kernel's log tells."""
    x, outputs = L.Input(batch_shape=X.shape), []
    for index, name in enumerate(names):
        rows = ops.repeat(x, index + 1, axis=0) if index else x
        rows = rows[:, None] if name in ("each", "conv") else rows
        masking = [L.Masking()] * is_masked
        branch = models.Sequential([*masking, LAYERS[name]()], name=name)
        if len(names) == 1:  # Keras cannot load ops from an HDF5 file.
            return models.Model(x, branch(rows), name="m")
        outputs.append(ops.cast(ops.mean(branch(rows)), "float32"))
    y = ops.reshape(ops.sum(ops.stack(outputs)), Y.shape)
    return models.Model(x, y, name="m")


def promised(source, mode, backend=None):
    """Returns the names of the layers that the report puts on cuDNN."""
    found = collections.defaultdict(set)
    for entry in explain_cudnn(source, backend).recurrent_layers:
        found[entry.path.split("/")[1]].add(getattr(entry, mode).uses_cudnn)
    return {name for name, verdicts in found.items() if verdicts == {True}}


def codes(source, backend):
    entries = explain_cudnn(source, backend).recurrent_layers
    return [blocker.code for entry in entries for blocker in entry.blockers]


class Late(models.Model):
    def build(self, input_shape):
        self.lstm = L.LSTM(1, name="lstm")

    def call(self, x):
        return self.lstm(x)


class SimulatedRunsTest(GPUTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "(?s).*(cuDNN|jit_compile)")
        if config.backend() == "torch":
            import torch

            # The tracer decides what runs. Generating code only takes time.
            quick = functools.partial(torch.compile, backend="eager")
            self.enterContext(mock.patch.object(torch, "compile", quick))
            self.addCleanup(torch.compiler.reset)

    def saved(self, model, name="m.keras"):
        model.save(path := os.path.join(self.get_temp_dir(), name))
        return path

    def ran(self, names, step):
        step()  # The first may also call the model to build it.
        self.kernel.batch_sizes.clear()
        step()
        return {names[rows - 1] for rows in self.kernel.batch_sizes}

    def assertVerdictsHold(self, names, model, sources, modes):
        steps = {
            "training": lambda: model.fit(X, Y, verbose=0),
            "inference": lambda: model.predict(X, verbose=0),
        }
        for mode in modes:
            verdicts = [
                promised(source, mode, backend)
                for source in sources
                for backend in (None, config.backend())
            ]
            ran = self.ran(names, steps[mode])
            self.assertEqual(verdicts, [ran] * len(verdicts), mode)
        return ran

    @parameterized.named_parameters(
        ("every_kind", list(LAYERS), {}),
        ("masked", ["lstm", "relu", "cell", "both", "each"], {}, True),
        ("no_lstm_or_gru", ["simple", "cell"], {}),
        ("compiled", ["lstm", "simple"], {"jit_compile": True}),
    )
    def test_fit_and_predict(self, names, options, is_masked=False):
        model = side_by_side(names, is_masked)
        model.compile("sgd", "mse", **options)
        sources, modes = (model, self.saved(model)), ("training", "inference")
        ran = self.assertVerdictsHold(names, model, sources, modes)
        if names == list(LAYERS):
            self.assertContainsSubset({"lstm", "cells", "both", "each"}, ran)

    @parameterized.parameters(
        (["recurrent_dropout"], {}, "m.keras"),
        (["activation", "cell"], None, "m.keras"),
        (["cell"], {"jit_compile": True}, "m.keras"),
        (["cells"], {"jit_compile": False}, "m.keras"),
        (["cells"], {"jit_compile": False}, "m.h5"),
        (["cells"], {"run_eagerly": True}, "m.keras"),
    )
    def test_a_loaded_file(self, names, options, file):
        model = side_by_side(names)
        if options is not None:
            model.compile("sgd", **options)
        path = self.saved(model, file)
        model = saving_api.load_model(path)
        self.assertVerdictsHold(names, model, (model, path), ["inference"])

    def test_a_layer_that_is_made_after_compile(self):
        model = Late(name="m")
        model.compile("sgd", "mse")
        model(X)
        self.assertVerdictsHold(["lstm"], model, [model], ["inference"])

    @parameterized.parameters(("recurrent_dropout", False), ("lstm", True))
    def test_a_call_that_is_given_training_true(self, name, is_masked):
        branch = side_by_side([name], is_masked).get_layer(name)
        x = L.Input(batch_shape=X.shape)
        model = models.Model(x, branch(x, training=True), name="m")
        sources = model, self.saved(model)
        ran = self.assertVerdictsHold([name], model, sources, ["inference"])
        self.assertEqual(bool(ran), name == "lstm")

    @parameterized.parameters(("recurrent_dropout", False), ("lstm", True))
    def test_a_call_that_is_given_training_false(self, name, is_masked):
        branch = side_by_side([name], is_masked).get_layer(name)
        x = L.Input(batch_shape=X.shape)
        # Keras hands the argument on to the calls that follow.
        y = branch(L.Dropout(0.1)(x, training=False))
        model = models.Model(x, y, name="m")
        model.compile("sgd", "mse")
        sources = model, self.saved(model)
        ran = self.assertVerdictsHold([name], model, sources, ["training"])
        self.assertEqual(bool(ran), not is_masked or config.backend() != "jax")

    def test_the_advice_works(self):
        model = side_by_side(["cells"])
        model.compile("sgd", "mse", jit_compile=True)
        for blocker in explain_cudnn(model).cell_layers[0].blockers:
            self.assertIn("compile(..., jit_compile=False)", blocker.fix)
        model.compile("sgd", "mse", jit_compile=False)
        explain_cudnn(self.saved(model)).raise_if_incompatible(strict=True)
        self.assertTrue(
            self.ran(["cells"], lambda: model.predict(X, verbose=0))
        )


@pytest.mark.gpu
class RealRunsTest(SimulatedRunsTest):
    simulated = False


@pytest.mark.requires_trainable_backend
class OtherMachineTest(testing.TestCase):
    def test_the_default_is_judged_for_the_other_machine(self):
        model = side_by_side(["simple", "activation"])
        model.compile("sgd", "mse")
        self.assertEqual(codes(model, "tensorflow"), ["activation", "xla"])
        self.assertEqual(codes(model, "torch"), ["activation"])

    def test_only_the_strict_gate_fails_a_compiled_model(self):
        model = side_by_side(["cell"])
        model.compile("sgd", "mse", jit_compile=True)
        for source in (model, model.to_json()):
            for backend in ("tensorflow", "torch"):
                report = explain_cudnn(source, backend)
                report.raise_if_incompatible()
                with self.assertRaisesRegex(ValueError, "jit_compile=False"):
                    report.raise_if_incompatible(strict=True)

    def test_jax_passes_over_cudnn_in_masked_inference(self):
        report = explain_cudnn(side_by_side(["lstm"], is_masked=True), "jax")
        self.assertTrue(report.layers[0].training.uses_cudnn)
        self.assertFalse(report.layers[0].inference.uses_cudnn)
        self.assertIn("JAX runs a loop, which is faster", str(report))
        self.assertEndsWith(str(report), "nothing to do.")
        report.raise_if_incompatible(strict=True)
        forced = models.Sequential([L.Masking(), L.LSTM(1, use_cudnn=True)])
        self.assertTrue(explain_cudnn(forced, "jax").layers[0].uses_cudnn)

    def test_training_false_counts_only_if_every_call_has_it(self):
        x, lstm = L.Input((2, 1)), L.LSTM(1, recurrent_dropout=0.2)
        frozen = models.Model(x, lstm(x, training=False))
        shared = models.Model(x, lstm(lstm(x)[..., None], training=False))
        self.assertFalse(explain_cudnn(shared, "torch").layers[0].uses_cudnn)
        report = explain_cudnn(frozen, "torch")
        self.assertTrue(report.layers[0].uses_cudnn)
        self.assertIn("without dropout", report.layers[0].note)
        self.assertNotIn("nothing to do", str(report))
        with self.assertRaisesRegex(ValueError, "recurrent_dropout"):
            report.raise_if_incompatible()

    def test_training_reaches_the_branch_that_keras_runs_later(self):
        x, lstm = L.Input((2, 1)), L.LSTM(1, recurrent_dropout=0.2)
        long = L.Flatten()(L.Dropout(0.1)(L.Identity()(x), training=True))
        model = models.Model(x, [lstm(x), long])
        with mock.patch.object(
            lstm, "inner_loop", wraps=lstm.inner_loop
        ) as spy:
            model(X[..., :1])
        self.assertTrue(spy.call_args.kwargs["training"])
        for source in (model, model.to_json()):
            (entry,) = explain_cudnn(source, "torch").layers
            self.assertFalse(entry.inference.uses_cudnn)

    def test_the_report_leaves_the_default_open(self):
        model = side_by_side(["simple"])
        explain_cudnn(model)
        self.assertIsNone(model._jit_compile)

    def test_a_layer_without_jit_turns_xla_off(self):
        model = models.Sequential([L.RandomZoom(0.1), L.SimpleRNN(1)])
        for source in (model, model.to_json()):
            self.assertEqual(codes(source, "tensorflow"), [])

    def test_the_list_of_layers_without_jit_is_complete(self):
        def refuses(cls):
            return cls.__name__ not in ("Layer", "LSTM", "GRU") and any(
                "supports_jit" in base.__init__.__code__.co_names
                for base in cls.__mro__
                if issubclass(base, L.Layer) and base is not L.Layer
            )

        classes = [c for c in REGISTERED_OBJS_TO_NAMES if isinstance(c, type)]
        found = {cls.__name__ for cls in classes if refuses(cls)}
        self.assertEqual(
            found | {"AugMix", "RandAugment"}, nvidia_gpu.WITHOUT_JIT
        )
