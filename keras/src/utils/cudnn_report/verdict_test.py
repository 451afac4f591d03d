import json

import numpy as np
import pytest
from absl.testing import parameterized

from keras.src import layers as L
from keras.src import ops
from keras.src import testing
from keras.src.backend import config
from keras.src.testing.gpu_test_case import GPUTestCase
from keras.src.utils.cudnn_report import architecture
from keras.src.utils.cudnn_report import machines
from keras.src.utils.cudnn_report import verdict


class OwnCell(L.Layer):
    units = state_size = 4

    def call(self, inputs, states):
        return states[0], states


def explain(layer, target=None):
    machine = (
        machines.OtherMachine(target) if target else machines.ThisMachine()
    )
    return verdict.explain_layer(architecture.from_layer(layer), machine)


def codes(result):
    return [blocker.code for blocker in result.blockers]


LAYERS = {
    "lstm": lambda: L.LSTM(2),
    "gru": lambda: L.GRU(2),
    "unrolled": lambda: L.LSTM(2, unroll=True),
    "half": lambda: L.LSTM(2, dtype="mixed_float16"),
    "double": lambda: L.LSTM(2, dtype="float64"),
    "recurrent_dropout": lambda: L.LSTM(2, recurrent_dropout=0.2),
    "off": lambda: L.LSTM(2, use_cudnn=False),
    "cell": lambda: L.RNN(L.LSTMCell(2)),
    "cells": lambda: L.RNN([L.LSTMCell(2), L.LSTMCell(3, "relu")]),
    "simple": lambda: L.SimpleRNN(2),
    "own": lambda: L.RNN(OwnCell()),
}


class VerdictTest(testing.TestCase):
    @parameterized.parameters(
        ("lstm", [], []),
        ("gru", ["no_kernel"], []),
        ("half", ["dtype"], []),
        ("double", [], []),
        ("unrolled", ["unroll"], ["unroll"]),
        ("cell", [], []),
        ("cells", ["activation"], ["activation"]),
        ("simple", ["no_kernel"], []),
        ("own", ["layer_type"], ["layer_type"]),
    )
    def test_for_each_backend(self, name, on_jax, on_others):
        for target in ("jax", "tensorflow", "torch"):
            expected = on_jax if target == "jax" else on_others
            entry = explain(LAYERS[name](), target)
            self.assertEqual(codes(entry), expected)
            self.assertIs(entry.uses_cudnn, not expected)
            self.assertIs(entry.would_use_with_gpu, not expected)

    def test_training_and_inference(self):
        entry = explain(LAYERS["recurrent_dropout"](), "torch")
        self.assertEqual(codes(entry.training), ["recurrent_dropout"])
        self.assertEqual(entry.inference.runs_on, "cuDNN")
        self.assertFalse(entry.uses_cudnn)
        data = entry.to_dict()
        self.assertEqual(json.loads(json.dumps(data)), data)
        self.assertEqual(data["costs"], {"recurrent_dropout": "numerics"})

    def test_nearest_equivalent(self):
        for layer, expected in (
            (L.RNN([OwnCell(), L.GRUCell(3)]), r"^LSTM\(4\) then LSTM\(3\)$"),
            (L.ConvLSTM2D(2, 1), r"LSTM.*TimeDistributed\(Conv2D\)"),
            (L.SimpleRNN(5), r"^LSTM\(5\)$"),
            (L.GRU(6), r"^LSTM\(6\)$"),
        ):
            self.assertRegex(explain(layer, "jax").equivalent, expected)
        mixed = explain(L.RNN([OwnCell(), L.GRUCell(3)]), "torch")
        self.assertEqual(mixed.equivalent, "LSTM(4) then GRU(3)")
        self.assertIsNone(explain(L.GRU(6), "torch").equivalent)

    def test_built_in_cells_are_judged_alike_on_every_backend(self):
        entry = explain(LAYERS["cells"]())
        self.assertIn("activation", codes(entry))
        self.assertNotIn("weights", entry.costs.values())
        entry = explain(L.RNN([OwnCell(), L.GRUCell(3, "relu")]))
        self.assertEqual(codes(entry), ["layer_type", "activation"])

    def test_generic_loop(self):
        for layer in (L.ConvLSTM1D(2, 1), LAYERS["own"](), LAYERS["off"]()):
            self.assertEqual(
                explain(layer).training.runs_on, "the generic loop"
            )

    def test_bfloat16_on_torch_is_conditional(self):
        entry = explain(L.GRU(2, dtype="mixed_bfloat16"), "torch")
        self.assertTrue(entry.would_use_with_gpu)
        self.assertIn("cuDNN 9.13", entry.input_conditions[-1])


class SimulatedVerdictTest(GPUTestCase):
    @parameterized.parameters(list(LAYERS))
    def test_predicts_what_runs(self, name):
        layer = LAYERS[name]()
        entries = [explain(layer), explain(layer, config.backend())]
        self.assertEqual(self.kernel.forward, 0)
        for mode in ("training", "inference"):
            before = self.kernel.forward
            y = layer(np.ones((2, 3, 4)), training=mode == "training")
            ops.convert_to_numpy(y)
            for found in (getattr(entry, mode) for entry in entries):
                self.assertEqual(
                    found.uses_cudnn, layer.last_runtime == "cudnn"
                )
            here = getattr(entries[0], mode).runs_on
            # The report is on a compiled step. JAX gives that one generic loop
            # for this stack, though an eager call runs its first cell on cuDNN.
            if (name, config.backend()) != ("cells", "jax"):
                self.assertEqual("cuDNN" in here, self.kernel.forward > before)


@pytest.mark.gpu
class RealVerdictTest(SimulatedVerdictTest):
    simulated = False
